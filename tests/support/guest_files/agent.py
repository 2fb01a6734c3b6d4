"""Runs in the guest: starts the commands that `run` drops into a shared folder, and hands back their results."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

NOBODY = 65534


def start(request):
    script = request.rename(request.with_suffix(".sh"))
    with request.with_suffix(".out").open("w") as stdout, request.with_suffix(".err").open("w") as stderr:
        streams = {"stdin": subprocess.DEVNULL, "stdout": stdout, "stderr": stderr}
        user = {"user": NOBODY, "group": NOBODY, "extra_groups": [], "umask": 0}
        return subprocess.Popen(["bash", script], cwd="/scratch", start_new_session=True, **streams, **user)


def serve(spool):
    running = {}
    (spool / "ready").touch()
    while True:
        for name in os.listdir(spool):
            file = spool / name
            if file.suffix == ".ask":
                running[file.stem] = start(file)
            elif file.suffix == ".stop":
                file.unlink()
                with suppress(KeyError, ProcessLookupError):
                    os.killpg(running[file.stem].pid, signal.SIGTERM)
        for name in [name for name, process in running.items() if process.poll() is not None]:
            (spool / f"{name}.status").write_text(f"{running.pop(name).returncode}\n")
        time.sleep(0.2)


serve(Path(sys.argv[1]))
