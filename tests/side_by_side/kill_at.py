"""As a tool's `sitecustomize`, kill its Python at the audit event that KILL_AT names, such as `shutil.move 4`.

At `shutil.copyfile`, half of the file is copied first.
"""

import itertools
import os
import signal
import sys
from pathlib import Path

EVENT, NUMBER = os.environ["KILL_AT"].split()
numbers = itertools.count(1)


def kill_when_due(event, arguments):
    if event == EVENT and next(numbers) == int(NUMBER):
        if event == "shutil.copyfile":
            content = Path(arguments[0]).read_bytes()
            Path(arguments[1]).write_bytes(content[: len(content) // 2])
        os.kill(os.getpid(), signal.SIGKILL)


sys.addaudithook(kill_when_due)
