"""A throwaway one-node Slurm that enforces `--mem` and `--time` without root or cgroups."""

import ipaddress
import os
import secrets
import shlex
import shutil
import socket
import time
from contextlib import ExitStack
from pathlib import Path

from . import unprivileged
from .unprivileged import LOOPBACK, ServiceError

DAEMONS = ("munged", "slurmctld", "slurmd", "slurmstepd")
CLIENTS = ("sacct", "sbatch", "scancel", "scontrol", "sinfo", "squeue")
NODE = "node"
# Slurm needs a device file for each GPU, and takes any.
GRES = "gpu:t4:1,gpu:a100:1,shard:2"
GRES_CONF = "Name=gpu Type=t4 File=/dev/zero\nName=gpu Type=a100 File=/dev/full\nName=shard Count=2\n"
UNFINISHED_STATES = "PENDING,RUNNING,SUSPENDED,COMPLETING"


class Slurm:
    """A cluster on free loopback ports. Its jobs are cancelled when the `with` block ends.

    Slurm's commands reach it from any process that has `env` in its environment. Jobs run as `user`, who must be
    able to reach their files. `cpus` and `memory_mb` are what the node claims to have, whatever the machine has.

    A job over `--mem` is killed within about a second and ends as FAILED, with "Exceeded job memory limit" in its
    stderr: OUT_OF_MEMORY takes cgroups. A job over `--time` ends as TIMEOUT, after 60 to 90 seconds at the least,
    since limits are whole minutes and are checked every 30 seconds.
    """

    env: dict[str, str]
    folder: Path

    def __init__(self, cpus: int = 16, memory_mb: int = 65536) -> None:
        self.cpus = cpus
        self.memory_mb = memory_mb
        self.user = unprivileged.account().pw_name

    @staticmethod
    def available() -> bool:
        return _obstacle() is None

    def __enter__(self) -> "Slurm":
        if obstacle := _obstacle():
            raise ServiceError(obstacle)
        with ExitStack() as stack:
            self.folder = stack.enter_context(unprivileged.temporary_folder("slurm-"))
            # munged insists that everyone can reach its socket.
            self.folder.chmod(0o755)
            self.env = {
                "SLURM_CONF": str(self._write_config()),
                "PATH": os.pathsep.join([str(self._write_clients()), *os.get_exec_path()]),
            }
            self._start_daemons(stack)
            stack.callback(self._cancel_jobs)
            self._run_first_job()
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._cleanup.close()

    def run(self, client: str, *arguments: str | Path) -> str:
        """Run one of Slurm's commands, such as `squeue`, and return its output."""
        return unprivileged.run([self.folder / "bin" / client, *arguments], cwd=self.folder, env=self.env)

    def _write_config(self) -> Path:
        controller_port, node_port = unprivileged.free_ports(2)
        config = f"""\
ClusterName=test
SlurmctldHost={socket.gethostname().partition(".")[0]}({LOOPBACK})
SlurmctldPort={controller_port}
SlurmdPort={node_port}
# Listen on the host name's address instead of on every address.
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={self.user}
SlurmdUser={self.user}
AuthType=auth/munge
AuthInfo=socket={self.folder}/munge.socket
StateSaveLocation={self.folder}/state
SlurmdSpoolDir={self.folder}/spool
SlurmctldPidFile={self.folder}/slurmctld.pid
SlurmdPidFile={self.folder}/slurmd.pid
MailProg={shutil.which("true")}

# Without cgroups, Slurm measures each job's processes once a second and kills a job that is over its request.
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/linux
JobAcctGatherFrequency=task=1
JobAcctGatherParams=OverMemoryKill
KillWait=1
OverTimeLimit=0

JobCompType=jobcomp/filetxt
JobCompLoc={self.folder}/completed.log
MinJobAge=3600

SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=512
GresTypes=gpu,shard
SchedulerType=sched/builtin
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
SlurmdParameters=config_overrides
NodeName={NODE} NodeAddr={LOOPBACK} CPUs={self.cpus} RealMemory={self.memory_mb} Gres={GRES}
PartitionName=main Nodes={NODE} Default=YES
"""
        unprivileged.write_file(self.folder / "gres.conf", GRES_CONF, mode=0o644)
        return unprivileged.write_file(self.folder / "slurm.conf", config, mode=0o644)

    def _write_clients(self) -> Path:
        """Wrap Slurm's commands so that root can use them: an unprivileged slurmd runs only its own user's jobs."""
        folder = self.folder / "bin"
        folder.mkdir()
        folder.chmod(0o755)
        for client in CLIENTS:
            # With no accounting database, sacct answers from the log of completed jobs.
            command = [_find(client), "--completion"] if client == "sacct" else [_find(client)]
            script = f"""\
#!/bin/sh
[ "$(id -u)" = 0 ] && exec {shlex.join(unprivileged.as_account() + command)} "$@"
exec {shlex.join(command)} "$@"
"""
            (folder / client).write_text(script)
            (folder / client).chmod(0o755)
        return folder

    def _start_daemons(self, stack: ExitStack) -> None:
        munge_socket = self.folder / "munge.socket"
        munge_options = [
            "--foreground",
            f"--socket={munge_socket}",
            f"--key-file={unprivileged.write_file(self.folder / 'munge.key', secrets.token_hex(64))}",
            f"--pid-file={self.folder / 'munged.pid'}",
            f"--seed-file={self.folder / 'munged.seed'}",
        ]
        self._start(stack, [_find("munged"), *munge_options], munge_socket.exists)
        self._start_accounting(stack)
        self._start(stack, [_find("slurmctld"), "-D"], lambda: self.run("scontrol", "ping"))
        self._start(stack, [_find("slurmd"), "-D", "-N", NODE, "-d", _find("slurmstepd")], self._node_is_idle)

    def _start_accounting(self, stack: ExitStack) -> None:
        """This cluster has none."""

    def _start(self, stack: ExitStack, command: unprivileged.Command, is_ready, **env: str) -> None:
        log = self.folder / f"{Path(command[0]).name}.log"
        stack.enter_context(unprivileged.daemon(command, log=log, env={**self.env, **env}, is_ready=is_ready))

    def _node_is_idle(self) -> bool:
        return self.run("sinfo", "--noheader", "--format=%T").strip() == "idle"

    def _run_first_job(self) -> None:
        # The scheduler idles for its first seconds. Waiting that out here also shows that jobs can run.
        self.run("sbatch", "--mem=64", "--output=/dev/null", "--wait", "--wrap=true")

    def _cancel_jobs(self) -> None:
        # Jobs are detached from slurmd, and would outlive it.
        deadline = time.monotonic() + unprivileged.TIMEOUT_SECONDS
        while jobs := self.run("squeue", "--noheader", "--format=%A", f"--states={UNFINISHED_STATES}").split():
            if time.monotonic() > deadline:
                raise ServiceError(f"Slurm could not cancel these jobs: {', '.join(jobs)}")
            self.run("scancel", "--quiet", f"--user={self.user}")
            time.sleep(0.2)


def _which(program: str) -> str | None:
    # An ordinary user's PATH lacks the folders of daemons.
    return shutil.which(program, path=os.pathsep.join([*os.get_exec_path(), "/usr/local/sbin", "/usr/sbin"]))


def _find(program: str) -> str:
    if path := _which(program):
        return path
    raise ServiceError(f"{program} is not installed")


def _obstacle() -> str | None:
    """Why Slurm cannot run on this machine, if it cannot."""
    if missing := [program for program in DAEMONS + CLIENTS if not _which(program)]:
        return f"Missing {', '.join(missing)}: run .ci/install-services"
    # Slurm has no setting for the address to listen on: it takes either all of them or the host name's.
    host = socket.gethostname()
    try:
        if ipaddress.ip_address(socket.gethostbyname(host)).is_loopback:
            return None
    except socket.gaierror:
        pass
    return f"Slurm would listen beyond loopback: map {host} to {LOOPBACK} in /etc/hosts"
