"""Score the diagnosis on labelled failures.

Each line of CASES is a JSON object with `cause`, `stderr` and, if known, `stdout` and `exit_code`.

example:
  python benchmarks/diagnose_accuracy.py --misses failures.jsonl
"""

from __future__ import annotations

import argparse
import json
from collections import Counter
from pathlib import Path

from tpv_oom.plugin.core.record import Cause
from tpv_oom.plugin.diagnosis.facts import AttemptFacts
from tpv_oom.plugin.diagnosis.judge import judge

SHORTAGES = (Cause.MEMORY, Cause.GPU_MEMORY)


def score(path: Path, show_misses: bool) -> None:
    outcomes: Counter[tuple[Cause, Cause]] = Counter()
    for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), start=1):
        if not line.strip():
            continue
        case = json.loads(line)
        label = Cause(case["cause"])
        streams = (case["stderr"], case.get("stdout", ""))
        diagnosis = judge(AttemptFacts(exit_code=case.get("exit_code"), tool_streams=streams))
        outcomes[label, diagnosis.cause] += 1
        if show_misses and diagnosis.cause is not label:
            print(f"{path}:{number}: {label.value} called {diagnosis.cause.value}: {diagnosis.evidence}")

    def report(title: str, labels: tuple[Cause, ...], answers: tuple[Cause, ...]) -> None:
        total = sum(outcomes[label, answer] for label in labels for answer in Cause)
        count = sum(outcomes[label, answer] for label in labels for answer in answers)
        print(f"  {title:34}{count:4} of {total:<4}" + (f"{count / total:5.0%}" if total else ""))

    print(path)
    for cause in (*SHORTAGES, Cause.WALLTIME):
        report(f"{cause.value} found", (cause,), (cause,))
    report("the rest called memory or GPU", (Cause.WALLTIME, Cause.OTHER), SHORTAGES)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", metavar="CASES", type=Path, nargs="+")
    parser.add_argument("--misses", action="store_true", help="list the cases that got another answer")
    args = parser.parse_args()
    for path in args.cases:
        score(path, args.misses)


if __name__ == "__main__":
    main()
