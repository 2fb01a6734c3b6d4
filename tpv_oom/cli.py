"""The `tpv-oom` command. Only the chosen subcommand is imported, so `diagnose` starts without Galaxy."""

import argparse
import importlib
import os
import re
import sys
from collections.abc import Sequence
from importlib.metadata import version
from typing import NoReturn

from tpv_oom.admin.commands.output import print_any_text
from tpv_oom.plugin.core.errors import InputError

COMMANDS = {
    "demo": "watch a job escalate on a throwaway Galaxy",
    "diagnose": "say why a job died, from its output",
    "check": "find mistakes in resubmit rules",
    "simulate": "print the ladder that a tool would climb",
    "report": "count failures and rescues in Galaxy's database",
    "status": "show waiting retries, open breakers and the stop switch",
    "export": "write Galaxy's job history as a trace",
    "replay": "score the learner on a trace",
    "suggest": "print better mem: values as a TPV file",
}
COULD_NOT_RUN = 2
INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    # Galaxy's environment has a pydantic plugin that takes longer to import than `status` takes to run.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    arguments = list(sys.argv[1:] if argv is None else argv)
    try:
        args = _parser(chosen=arguments[0] if arguments else None).parse_args(arguments)
        print_any_text()
        status: int = args.run(args)
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        # The reader, such as `head`, has had enough; keep Python's final flush quiet.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except Exception as error:
        if os.environ.get("TPV_OOM_FULL_TRACEBACK") == "1":
            raise
        print(f"tpv-oom: {_describe(error)}", file=sys.stderr)
        return COULD_NOT_RUN


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """Refuse the arguments without quoting a database URL's password, as argparse would."""
        super().error(re.sub(r"(\w:/|password=).*", r"\1...", message, flags=re.IGNORECASE | re.DOTALL))


def _parser(chosen: str | None) -> argparse.ArgumentParser:
    parser = _Parser(prog="tpv-oom", description="Retry Galaxy jobs that run out of memory with more.")
    installed = version("tpv-oom") if str(chosen).startswith("--v") else ""  # A bare clone has none, and still runs.
    parser.add_argument("--version", action="version", version=f"%(prog)s {installed}")
    subparsers = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, formatter_class=argparse.RawDescriptionHelpFormatter)
        if name == chosen:
            command = importlib.import_module(f"tpv_oom.admin.commands.{name}")
            subparser.description = command.__doc__
            command.add_arguments(subparser)
            subparser.set_defaults(run=command.run)
    return parser


def _describe(error: Exception) -> str:
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}\nSet TPV_OOM_FULL_TRACEBACK=1 to see where."
