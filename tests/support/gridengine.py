"""A throwaway one-node Grid Engine that enforces `h_vmem` and `h_rt` without root."""

import ctypes
import os
import re
import shutil
import socket
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tpv_oom.harness.process import wait_for

from . import unprivileged
from .unprivileged import ServiceError

PART = Path(__file__).parents[2] / ".parts" / "gridengine"
PROGRAMS = PART / "usr" / "lib" / "gridengine"
SHARED = PART / "usr" / "share" / "gridengine"
CLONE_NEWNET = 0x40000000


def obstacle():
    """Why Grid Engine cannot run on this machine, if it cannot."""
    if not (PART / "complete").exists():
        return "Grid Engine is not installed: run .ci/install-schedulers"
    if subprocess.run(["sh", "-c", "unshare --net ip link set lo up"], capture_output=True).returncode:
        return "Grid Engine listens on every address, so it needs a network namespace: that takes root, and iproute2"
    return None


@contextmanager
def only_loopback():
    """Give this thread, and every process that it starts, a network that has nothing but loopback."""
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/thread-self/ns/net") as before:
        if libc.unshare(CLONE_NEWNET):
            raise ServiceError(os.strerror(ctypes.get_errno()))
        try:
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
            yield
        finally:
            if libc.setns(before.fileno(), CLONE_NEWNET):
                raise ServiceError(os.strerror(ctypes.get_errno()))


class GridEngine:
    """A cluster that processes started within the `with` block reach, if they have `env` in their environment.

    Jobs run as `unprivileged.account()`, who must also be the one to submit them.
    """

    def __enter__(self):
        with ExitStack() as stack:
            stack.enter_context(only_loopback())
            self.folder = stack.enter_context(unprivileged.temporary_folder("gridengine-"))
            self.user = unprivileged.account().pw_name
            [libraries] = (PART / "usr" / "lib").glob("*-linux-gnu")
            self.env = {
                "SGE_ROOT": str(self.folder),
                "SGE_CELL": "default",
                "SGE_QMASTER_PORT": "6444",
                "SGE_EXECD_PORT": "6445",
                "LD_LIBRARY_PATH": f"{PROGRAMS}:{libraries}",
                # Its libdrmaa needs jemalloc, which cannot be loaded once a program runs.
                "LD_PRELOAD": str(libraries / "libjemalloc.so.2"),
                "DRMAA_LIBRARY_PATH": str(PART / "usr/lib/gridengine-drmaa/lib/libdrmaa.so.1.0"),
            }
            self._create_cell()
            self._start(stack, "sge_qmaster", lambda: self.run("qconf", "-sm"))
            self._configure()
            self._start(stack, "sge_execd", lambda: "lx-" in self.run("qhost"))
            stack.callback(self._delete_jobs)
            self.run("qsub", "-sync", "y", "-cwd", "-b", "y", "-o", os.devnull, "-e", os.devnull, "true")
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *exc_info):
        self._cleanup.close()

    def run(self, program, *arguments):
        """Run one of Grid Engine's commands, such as `qstat`, and return its output."""
        return unprivileged.run([PROGRAMS / program, *arguments], cwd=self.folder, env=self.env)

    def _start(self, stack, name, is_ready):
        options = {"log": self.folder / f"{name}.log", "env": {**self.env, "SGE_ND": "1"}, "is_ready": is_ready}
        stack.enter_context(unprivileged.daemon([PROGRAMS / name], **options))

    def _create_cell(self):
        folder = self.folder
        unprivileged.run(["mkdir", "-p", "default/common", "qmaster/job_scripts", "db", "execd"], cwd=folder, env={})
        for working_folder in (folder, folder / "qmaster"):  # .ci/install-schedulers says why.
            (working_folder / "usr").symlink_to(PART / "usr")
        bootstrap = _with_values(
            (SHARED / "default-bootstrap").read_text(),
            admin_user=self.user,
            ignore_fqdn="true",
            spooling_params=folder / "db",
            binary_path=PROGRAMS,
            qmaster_spool_dir=folder / "qmaster",
        )
        self._write("default/common/bootstrap", bootstrap)
        self._write("default/common/act_qmaster", "localhost\n")
        self._write("default/common/host_aliases", f"localhost {socket.gethostname()}\n")
        configuration = _with_values(
            (SHARED / "default-configuration").read_text(),
            execd_spool_dir=folder / "execd",
            mailer=shutil.which("true"),
            login_shells="none",
            min_uid=0,
            min_gid=0,
            load_report_time="00:00:02",
            execd_params="INHERIT_ENV=false",
        )
        self.run("spoolinit", "berkeleydb", "libspoolb", folder / "db", "init")
        self.run("spooldefaults.bin", "configuration", self._write("configuration", configuration))
        self.run("spooldefaults.bin", "complexes", SHARED / "util/resources/centry")
        self.run("spooldefaults.bin", "usersets", SHARED / "util/resources/usersets")
        self.run("spooldefaults.bin", "managers", self.user)

    def _configure(self):
        self.run("qconf", "-as", "localhost")
        scheduler = _with_values(self.run("qconf", "-ssconf"), schedule_interval="0:0:1", job_load_adjustments="NONE")
        self.run("qconf", "-Msconf", self._write("scheduler", scheduler))
        queue = _with_values(
            self.run("qconf", "-sq"),
            qname="main",
            hostlist="localhost",
            slots=16,
            load_thresholds="NONE",
            pe_list="NONE",
            shell="/bin/sh",
        )
        self.run("qconf", "-Aq", self._write("queue", queue))

    def _delete_jobs(self):
        # Jobs are detached from sge_execd, and would outlive it.
        if self.run("qstat"):
            self.run("qdel", "-u", self.user)
            wait_for(lambda: not self.run("qstat"), "Grid Engine to delete its jobs", 60)

    def _write(self, name, text):
        return unprivileged.write_file(self.folder / name, text, mode=0o644)


def _with_values(settings, **values):
    for name, value in values.items():
        settings = re.sub(rf"(?m)^{name}\s.*", f"{name} {value}", settings)
    return settings
