"""Decide why an attempt ended, and whether its result is damaged, by one ordered table of rules.

docs/diagnosis.md shows `RULES`, each with the first line of its test's docstring.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from tpv_oom.plugin.core.record import Cause
from tpv_oom.plugin.core.sizes import BYTES_PER_GB
from tpv_oom.plugin.diagnosis.facts import TOOL_STREAMS, AttemptFacts, Evidence
from tpv_oom.plugin.diagnosis.matches import FAULTS, Match, ends_in_error, last_words
from tpv_oom.plugin.diagnosis.signs import MemoryPattern, SignKind, Signs, load_signs
from tpv_oom.plugin.diagnosis.text import clean_ends, excerpt
from tpv_oom.plugin.measure.job_record import Measurement

NO_EXIT_CODE = "This job was killed before its tool had ended, and nothing says why."

# A signal as Python reports it, as a shell does, and as a Python wrapper passes it on to `sys.exit`.
_SIGKILL_CODES = (-9, 128 + 9, 256 - 9)
_SIGXCPU_CODES = (-24, 128 + 24)
_SIGPIPE_CODE = 128 + 13
_MOST_PIPES_READ = 20
_FULL_HEAP = re.compile(r"Java heap space|GC overhead limit exceeded")


@dataclass(frozen=True)
class Outcome:
    cause: Cause
    evidence: str
    """The line or fact that decided the cause: printable, and at most 200 characters."""
    needed_gb: float | None = None
    """A lower bound on the host memory needed, in GiB, if the failure states one. Only for `Cause.MEMORY`."""
    stream: str | None = None
    """`tool_stderr`, `tool_stdout`, `job_stderr`, `job_stdout` or `runner_message`. None if the evidence is no line."""
    damage: str | None = None
    """A sentence that tells the user why the result is incomplete, if it is."""
    heap_was_full: bool = False
    """Java's heap ran out, and neither the kernel nor the scheduler killed anything for memory."""

    @property
    def is_damaged(self) -> bool:
        return self.damage is not None


@dataclass(frozen=True)
class Rule:
    test: Callable[[Evidence], Outcome | None]
    damage: str | None = None
    """What the user is told, if this rule proves that the result is damaged."""
    is_a_lost_process: bool = False
    """The damage does not count for a tool that may lose processes."""


def judge(facts: AttemptFacts, signs: Signs | None = None, patterns: Sequence[MemoryPattern] = ()) -> Outcome:
    """Return the cause of the first rule that fits, and the damage of the first fitting rule that proves any.

    Time and memory are bounded, whatever the size and content of the streams.
    """
    seen = Evidence(facts, signs or load_signs(), patterns)
    is_exempt = facts.may_lose_processes and facts.exit_code is not None
    proofs = (rule for rule in RULES if rule.damage and not (rule.is_a_lost_process and is_exempt))
    damage = next((rule.damage for rule in proofs if rule.test(seen)), None)
    if facts.looks_successful and not damage:
        return Outcome(Cause.OTHER, "nothing shows that the job failed")
    outcome = next(filter(None, (rule.test(seen) for rule in RULES)))
    is_refusal = outcome.cause is Cause.MEMORY and not (seen.oom_kills or _scheduler_killed_for_memory(seen))
    heap_was_full = is_refusal and any(map(_FULL_HEAP.search, seen.texts.values()))
    return replace(outcome, damage=damage, heap_was_full=heap_was_full)


def _stopped_by_runner(seen: Evidence) -> Outcome | None:
    """The runner says that the job was cancelled, preempted, held or evicted for a reason that is no limit."""
    kill = seen.facts.kill
    return Outcome(Cause.OTHER, excerpt(clean_ends(kill.message))) if kill and kill.cause is Cause.OTHER else None


def _scheduler_killed_for_memory(seen: Evidence) -> Outcome | None:
    """The scheduler or the container runtime says that it killed the job, or a process of it, for memory."""
    facts, lines = seen.facts, seen.scheduler_lines(SignKind.MEMORY_KILL)
    if not (lines or seen.scheduler_says(Cause.MEMORY)) or seen.only_metadata_was_killed:
        return None
    # An old Slurm says OUT_OF_MEMORY of a job whose page cache touched the limit, and which then succeeded.
    only_touched = facts.looks_successful and "limit at some point" in seen.job_stderr
    is_disproved = facts.exit_code == 0 and (seen.oom_kills == 0 or only_touched)
    if is_disproved and not (lines or seen.oom_kills or _process_died_of_sigkill(seen)):
        return None
    return _quotes_memory_kill(seen) or _with_size(seen, "the scheduler killed the job at its memory limit")


def _quotes_memory_kill(seen: Evidence) -> Outcome | None:
    """The job's output quotes such a kill."""
    found = _first(Cause.MEMORY, seen.firm(SignKind.MEMORY_KILL))
    return found and _with_size(seen, found.evidence, found.stream)


def _cancelled(seen: Evidence) -> Outcome | None:
    """The output says that the job was cancelled, and not for its time limit."""
    return None if _timed_out(seen) else _first(Cause.OTHER, seen.firm(SignKind.CANCELLED))


def _kernel_killed(seen: Evidence) -> Outcome | None:
    """The job's own cgroup counted a kill for memory."""
    if not seen.oom_kills:
        return None
    return _states_shortage(seen) or Outcome(Cause.MEMORY, "the job's cgroup counted an oom_kill")


def _thrashed_to_the_end(seen: Evidence) -> Outcome | None:
    """The job thrashed at its memory limit until it reached its time limit."""
    if not (seen.facts.measurement.thrashed and _timed_out(seen)):
        return None
    return Outcome(Cause.MEMORY, "the job reached its time limit while it thrashed at its memory limit")


def _absurd_request(seen: Evidence) -> Outcome | None:
    """A program asked for 0 bytes or less, or for 16 TiB or more (1 TiB on a GPU)."""
    absurd = (each for each in seen.matches if each.absurd and not each.tentative)
    return None if _timed_out(seen) else _first(Cause.OTHER, absurd)


def _gpu_was_full(seen: Evidence) -> Outcome | None:
    """A program says that a GPU ran out of memory."""
    return _first(Cause.GPU_MEMORY, (each for each in seen.firm(SignKind.GPU_MEMORY) if not each.absurd))


def _scheduler_killed_for_time(seen: Evidence) -> Outcome | None:
    """The scheduler says that it killed the job at its time limit."""
    if not (seen.scheduler_says(Cause.WALLTIME) or seen.scheduler_lines(SignKind.WALLTIME)):
        return None
    return _quotes_time_limit(seen) or Outcome(Cause.WALLTIME, "the scheduler killed the job at its time limit")


def _quotes_time_limit(seen: Evidence) -> Outcome | None:
    """The job's output quotes a time limit."""
    return _first(Cause.WALLTIME, seen.firm(SignKind.WALLTIME))


def _stage_ran_short(seen: Evidence) -> Outcome | None:
    """A stage of a pipe failed, and the pipe's last words on stderr were a shortage."""
    failed = [pipe for pipe in seen.facts.pipes if pipe.stderr and set(pipe.statuses[:-1]) - {0, _SIGPIPE_CODE}]
    for pipe in failed[-_MOST_PIPES_READ:]:
        # With an exit code of 0, a mere warning is not blamed.
        words = AttemptFacts(
            exit_code=0,
            tool_streams=(last_words(clean_ends(pipe.stderr)),),
            measurement=Measurement(oom_kills=0 if seen.oom_kills == 0 else None),
            is_diagnosed=seen.facts.is_diagnosed,
        )
        if (outcome := judge(words, seen.signs, seen.patterns)).cause in (Cause.MEMORY, Cause.GPU_MEMORY):
            return outcome
    return None


def _states_shortage(seen: Evidence) -> Outcome | None:
    """A program says that it ran out of memory."""
    shortages = [each for each in seen.firm(SignKind.HOST_MEMORY, SignKind.MEMORY) if not each.absurd]
    # The last size stated, not the largest: a program may have got over an earlier refusal by asking for less.
    for each in shortages:
        if each.size_bytes:
            return Outcome(Cause.MEMORY, each.evidence, each.size_bytes / BYTES_PER_GB, each.stream)
    return _first(Cause.MEMORY, shortages)


def _declared_shortage(seen: Evidence) -> Outcome | None:
    """A rule's `memory_regex` matches, or the tool's own out-of-memory rule does."""
    declared = _matching_line(seen)
    if not declared and seen.facts.tool_says_memory:
        declared = Outcome(Cause.MEMORY, "the tool's own out-of-memory rule matched")
    # A tool's "out of memory" pattern also matches the warning of a full GPU.
    on_gpu = (each for each in seen.matches if each.kind is SignKind.GPU_MEMORY and not each.absurd)
    return declared and (_first(Cause.GPU_MEMORY, on_gpu) or declared)


def _stopped_on_purpose(seen: Evidence) -> Outcome | None:
    """The output says that a process was stopped on purpose, as by `timeout`."""
    return _first(Cause.OTHER, seen.firm(SignKind.STOPPED))


def _cpu_time_ran_out(seen: Evidence) -> Outcome | None:
    """The exit code is that of SIGXCPU: 152 or -24."""
    if not (seen.facts.is_diagnosed and seen.facts.exit_code in _SIGXCPU_CODES):
        return None
    return Outcome(Cause.WALLTIME, f"exit code {seen.facts.exit_code}: the CPU time limit was reached (SIGXCPU)")


def _sigkill_was_not_for_memory(seen: Evidence) -> Outcome | None:
    """There was a SIGKILL, but the output ends with a crash, or the job's own cgroup counted no kill for memory."""
    has_died = _script_died_of_sigkill(seen) or _process_died_of_sigkill(seen)
    # Launchers kill what is left of a job once a part has died of something else.
    if has_died and (crash := _first(Cause.OTHER, (each for each in seen.firm(*FAULTS) if each.at_the_end))):
        return crash
    if seen.oom_kills == 0 and (has_died or _mentions_sigkill(seen)):
        return Outcome(Cause.OTHER, "killed by SIGKILL, but the job's cgroup counted no kill for memory")
    return _anything_else(seen) if not seen.facts.is_diagnosed and seen.facts.exit_code in _SIGKILL_CODES else None


def _script_died_of_sigkill(seen: Evidence) -> Outcome | None:
    """The job script died of SIGKILL."""
    if not (seen.facts.measurement.script_was_killed or (seen.facts.kill and seen.facts.kill.by_sigkill)):
        return None
    return Outcome(Cause.MEMORY, "the job script was killed by SIGKILL, as when memory runs out")


def _process_died_of_sigkill(seen: Evidence) -> Outcome | None:
    """The tool's script, or a stage of a pipe, ended with a code of SIGKILL: 137, 247 or -9."""
    facts = seen.facts
    if facts.exit_code in _SIGKILL_CODES:
        return Outcome(Cause.MEMORY, f"exit code {facts.exit_code}: killed by SIGKILL, as when memory runs out")
    if facts.may_lose_processes or not any(code in _SIGKILL_CODES for pipe in facts.pipes for code in pipe.statuses):
        return None
    return Outcome(Cause.MEMORY, "a process of the job was killed by SIGKILL, as when memory runs out")


def _mentions_sigkill(seen: Evidence) -> Outcome | None:
    """The output has a line such as `Killed`."""
    return _first(Cause.MEMORY, seen.firm(SignKind.SIGKILL))


def _warned_and_died(seen: Evidence) -> Outcome | None:
    """A program warned about memory, and then failed with no other error."""
    if seen.facts.exit_code == 0:
        return None
    # A tool may warn on one stream and die on the other.
    failed = {name for name in TOOL_STREAMS if ends_in_error([each for each in seen.matches if each.stream == name])}
    warnings = [each for each in seen.matches if each.tentative and not each.absurd and failed <= {each.stream}]
    on_gpu = (each for each in warnings if each.kind is SignKind.GPU_MEMORY)
    return _first(Cause.GPU_MEMORY, on_gpu) or _first(Cause.MEMORY, warnings)


def _killed_for_no_known_reason(seen: Evidence) -> Outcome | None:
    """The runner or the scheduler says that the job script was ended, and not why."""
    facts = seen.facts
    by_signal = (facts.exit_code or 0) < 0 and not facts.may_lose_processes
    was_cancelled = facts.exit_code is None and seen.scheduler_lines(SignKind.CANCELLED)
    return _anything_else(seen) if (facts.kill and not facts.kill.cause) or by_signal or was_cancelled else None


def _never_reached_its_end(seen: Evidence) -> Outcome | None:
    """The job script began, and never wrote the tool's exit code."""
    return _anything_else(seen) if seen.facts.has_started and seen.facts.exit_code is None else None


def _anything_else(seen: Evidence) -> Outcome:
    """Anything else."""
    code = "" if seen.facts.exit_code is None else f"exit code {seen.facts.exit_code}, and "
    return _first(Cause.OTHER, seen.firm(*FAULTS)) or Outcome(Cause.OTHER, f"{code}no sign of a memory or time limit")


RULES = (
    Rule(_stopped_by_runner, "This job was stopped before it had ended."),
    Rule(_scheduler_killed_for_memory, "The scheduler says that this job ran out of memory.", is_a_lost_process=True),
    Rule(_quotes_memory_kill),
    Rule(_cancelled),
    Rule(_kernel_killed, "The kernel killed one of this job's processes.", is_a_lost_process=True),
    Rule(_thrashed_to_the_end),
    Rule(_absurd_request),
    Rule(_gpu_was_full),
    Rule(_scheduler_killed_for_time, "The scheduler killed this job at its time limit."),
    Rule(_quotes_time_limit),
    Rule(_stage_ran_short, "A program in one of this job's pipes ran out of memory.", is_a_lost_process=True),
    Rule(_states_shortage),
    Rule(_declared_shortage),
    Rule(_stopped_on_purpose),
    Rule(_cpu_time_ran_out),
    Rule(_sigkill_was_not_for_memory),
    Rule(_script_died_of_sigkill, "The job script was killed."),
    Rule(_process_died_of_sigkill, "One of this job's processes was killed.", is_a_lost_process=True),
    Rule(_mentions_sigkill),
    Rule(_warned_and_died),
    Rule(_killed_for_no_known_reason, "This job was killed."),
    Rule(_never_reached_its_end, NO_EXIT_CODE),
    Rule(_anything_else),
)


def _first(cause: Cause, matches: Iterable[Match]) -> Outcome | None:
    return next((Outcome(cause, each.evidence, stream=each.stream) for each in matches), None)


def _timed_out(seen: Evidence) -> bool:
    return seen.scheduler_says(Cause.WALLTIME) or bool(seen.firm(SignKind.WALLTIME))


def _with_size(seen: Evidence, evidence: str, stream: str | None = None) -> Outcome:
    shortage = _states_shortage(seen)
    return Outcome(Cause.MEMORY, evidence, shortage.needed_gb if shortage else None, stream)


def _matching_line(seen: Evidence) -> Outcome | None:
    for pattern in seen.patterns:
        for name, text in seen.texts.items():
            if spans := pattern.spans(text):
                start = spans[-1][0]
                line_start = text.rfind("\n", 0, start) + 1
                line = excerpt(text[line_start:].partition("\n")[0], start - line_start)
                return Outcome(Cause.MEMORY, line or "memory_regex matched", stream=name)
    return None
