"""Run throwaway daemons without privileges, whether the tests run as root or as an ordinary user."""

import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

LOOPBACK = "127.0.0.1"
TIMEOUT_SECONDS = 180

Command = Sequence[str | Path]


class ServiceError(RuntimeError):
    """A service did not start, or did not do as it was told."""


def account() -> pwd.struct_passwd:
    """The account that daemons run as."""
    return pwd.getpwnam("nobody") if os.geteuid() == 0 else pwd.getpwuid(os.geteuid())


def as_account() -> list[str]:
    """The words to put before a command so that it runs as `account()`."""
    if os.geteuid() != 0:
        return []
    user = account()
    return [_setpriv(), f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--clear-groups"]


def _setpriv() -> str:
    return shutil.which("setpriv") or "setpriv"


def free_ports(count: int) -> list[int]:
    # The sockets stay open until all are bound, so that no port is handed out twice.
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server((LOOPBACK, 0))).getsockname()[1] for _ in range(count)]


@contextmanager
def temporary_folder(prefix: str) -> Iterator[Path]:
    """A folder that belongs to `account()`. Pytest's `tmp_path` will not do: only its owner can enter it."""
    with tempfile.TemporaryDirectory(prefix=prefix) as name:
        _hand_over(Path(name))
        yield Path(name)


def write_file(path: Path, text: str, mode: int = 0o600) -> Path:
    """Create a file that belongs to `account()`."""
    path.touch(mode=0o600, exist_ok=False)
    path.write_text(text)
    path.chmod(mode)
    _hand_over(path)
    return path


def _hand_over(path: Path) -> None:
    if os.geteuid() == 0:
        os.chown(path, account().pw_uid, account().pw_gid)


def run(command: Command, *, cwd: Path, env: Mapping[str, str]) -> str:
    """Run a command as `account()` and return its output."""
    result = subprocess.run(
        [*as_account(), *command],
        cwd=cwd,
        env=env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
    )
    if result.returncode != 0:
        raise ServiceError(f"{command[0]} exited with {result.returncode}:\n{result.stdout}{result.stderr}")
    return result.stdout


@contextmanager
def daemon(
    command: Command,
    *,
    log: Path,
    env: Mapping[str, str],
    is_ready: Callable[[], object],
    stop_signal: signal.Signals = signal.SIGTERM,
) -> Iterator[None]:
    """Run a daemon that stays in the foreground, as `account()`, in the folder of its log.

    The block starts once `is_ready` returns something true; a `ServiceError` from it means "not yet".
    The daemon also stops when the calling thread ends, so that a killed test run does not leave it behind.
    """
    with log.open("ab") as output:
        process = subprocess.Popen(
            [*as_account(), _setpriv(), f"--pdeathsig={stop_signal.name}", *command],
            cwd=log.parent,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            # Ctrl-C must reach only the tests, which then stop the daemons in order.
            start_new_session=True,
        )
    try:
        _wait_until_ready(process, is_ready, log)
        yield
    finally:
        process.send_signal(stop_signal)
        try:
            process.wait(TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def _wait_until_ready(process: subprocess.Popen[bytes], is_ready: Callable[[], object], log: Path) -> None:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    last_error = ""
    while process.poll() is None and time.monotonic() < deadline:
        try:
            if is_ready():
                return
        except ServiceError as error:
            last_error = str(error)
        time.sleep(0.05)
    outcome = "did not get ready" if process.returncode is None else f"exited with {process.returncode}"
    raise ServiceError(f"{log.stem} {outcome}. {last_error}\nIts log ends:\n{log.read_text(errors='replace')[-4000:]}")
