"""A throwaway Linux under QEMU's software emulation, with no network, in which cgroups really kill."""

import os
import shutil
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tpv_oom.harness.process import wait_for

from .unprivileged import ServiceError

IMAGES = Path(os.environ.get("TPV_OOM_GUEST") or Path(__file__).parents[2] / ".parts" / "guest").resolve()
FILES = Path(__file__).with_name("guest_files")
TIMEOUT_SECONDS = 600


@contextmanager
def shared_folder():
    """A folder that several guests can share. Every user may write to it."""
    with tempfile.TemporaryDirectory(prefix="guest-", ignore_cleanup_errors=True) as name:
        Path(name).chmod(0o1777)
        yield Path(name).resolve()


class Guest:
    """Runs while its `with` block does. It sees `share` at the same path, and never writes to its image.

    The image `small` is Debian 12 with Slurm and Python. `full` is Debian 13, and adds HTCondor, Apptainer and real
    programs. Files in `share` bypass the guest's page cache, and those in its /scratch do not.
    The programs of guest_files/bin are on its PATH.
    """

    def __init__(self, image="small", cgroups=2, share=None, memory_mb=1536):
        self.image = image
        self.cgroups = cgroups
        self.share = share
        self._memory_mb = memory_mb

    @staticmethod
    def available(image="small"):
        return (IMAGES / f"{image}.img").exists()

    def __enter__(self):
        with ExitStack() as stack:
            self.share = self.share or stack.enter_context(shared_folder())
            self._spool = Path(tempfile.mkdtemp(prefix="spool-", dir=self.share))
            self._spool.chmod(0o777)
            self.runner = Path(shutil.copy(FILES / "run", self._spool))
            ready, console = self._spool / "ready", self._spool / "console.log"
            with console.open("w") as log:
                qemu = subprocess.Popen(self._command(), stdin=subprocess.DEVNULL, stdout=log, stderr=log)
            stack.callback(ready.unlink, missing_ok=True)
            stack.callback(qemu.wait)
            stack.callback(qemu.kill)
            wait_for(lambda: ready.exists() or qemu.poll() is not None, "the guest to boot", TIMEOUT_SECONDS)
            if not ready.exists():
                raise ServiceError(f"The guest did not boot:\n{console.read_text(errors='replace')[-4000:]}")
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *exc_info):
        self._cleanup.close()

    def run(self, command, check=True, timeout_seconds=TIMEOUT_SECONDS):
        """Run bash as `nobody`, and return the completed process. `runner` is the same as a program of the host."""
        result = subprocess.run(
            [self.runner, command], capture_output=True, text=True, errors="replace", timeout=timeout_seconds
        )
        if check and result.returncode:
            raise ServiceError(f"{command} exited with {result.returncode}:\n{result.stdout}{result.stderr}")
        return result

    def _command(self):
        # On a busy host, the check of the timer fails and stops the boot.
        kernel_options = "console=ttyS0 loglevel=1 panic=-1 mitigations=off norandmaps no_timer_check"
        variables = f"cgroups={self.cgroups} share={self.share} spool={self._spool}"
        return [
            *("setpriv", "--pdeathsig=KILL", "qemu-system-x86_64", "-accel", "tcg", "-cpu", "qemu64,+rdrand"),
            *("-m", str(self._memory_mb), "-nodefaults", "-nic", "none", "-display", "none", "-serial", "stdio"),
            *("-kernel", IMAGES / "vmlinuz", "-initrd", IMAGES / "initrd.gz", "-no-reboot"),
            *("-append", f"{kernel_options} {variables}"),
            *("-drive", f"file={IMAGES / self.image}.img,format=raw,if=virtio,snapshot=on"),
            *("-virtfs", f"local,path={FILES},mount_tag=guest_files,security_model=none,readonly=on"),
            *("-virtfs", f"local,path={self.share},mount_tag=share,security_model=none"),
        ]
