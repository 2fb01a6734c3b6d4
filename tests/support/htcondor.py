"""A throwaway one-node HTCondor that holds a job for exceeding `request_memory`, without root or cgroups."""

import os
import secrets
import shlex
import shutil
import signal
from contextlib import ExitStack
from pathlib import Path

from . import unprivileged
from .unprivileged import LOOPBACK

UNPACKED = Path(__file__).parents[2] / ".parts" / "htcondor" / "usr" / "sbin"


def installation():
    """The folder above HTCondor's bin and sbin, or None."""
    master = shutil.which("condor_master", path=os.pathsep.join([str(UNPACKED), *os.get_exec_path(), "/usr/sbin"]))
    return master and Path(master).resolve().parents[1]


def _client(name):
    # With a token made from the signing key, which the account can read, it would pass for a daemon.
    return [shutil.which("env"), "_CONDOR_SEC_CLIENT_AUTHENTICATION_METHODS=FS", str(installation() / "bin" / name)]


class HTCondor:
    """A pool on loopback. Its clients reach it from any process that has `env` in its environment.

    Jobs run as `unprivileged.account()`, who must be able to reach their files.
    """

    def __enter__(self):
        with ExitStack() as stack:
            self.folder = stack.enter_context(unprivileged.temporary_folder("htcondor-"))
            self.env = {"CONDOR_CONFIG": str(self._write_config())}
            unprivileged.run(["mkdir", "log", "spool", "execute"], cwd=self.folder, env={})
            unprivileged.write_file(self.folder / "signing.key", secrets.token_hex(32))
            token = self.run("condor_token_create", "-identity", f"{unprivileged.account().pw_name}@localhost")
            # A client reads only a token that it owns.
            (self.folder / "tokens").mkdir(mode=0o700)
            (self.folder / "tokens" / "token").touch(mode=0o600)
            (self.folder / "tokens" / "token").write_text(token)
            master = [installation() / "sbin" / "condor_master", "-foreground"]
            options = {"env": self.env, "is_ready": self._is_ready, "stop_signal": signal.SIGQUIT}
            stack.enter_context(unprivileged.daemon(master, log=self.folder / "master.log", **options))
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *exc_info):
        self._cleanup.close()

    def run(self, client, *arguments):
        """Run one of HTCondor's commands, such as `condor_q`, and return its output."""
        return unprivileged.run([*_client(client), *arguments], cwd=self.folder, env=self.env)

    def path_with_clients(self):
        """A PATH on which `condor_submit` submits as the pool's account."""
        folder = self.folder / "bin"
        folder.mkdir(exist_ok=True)
        for client in ("condor_submit", "condor_rm"):
            command = shlex.join([*unprivileged.as_account(), *_client(client)])
            (folder / client).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
            (folder / client).chmod(0o755)
        return os.pathsep.join([str(folder), *os.get_exec_path()])

    def _is_ready(self):
        return self.run("condor_status", "-af", "Name") and self.run("condor_status", "-schedd", "-af", "Name")

    def _write_config(self):
        [port] = unprivileged.free_ports(1)
        user = unprivileged.account().pw_name
        config = f"""\
RELEASE_DIR = {installation()}
LIBEXEC = $(RELEASE_DIR)/libexec/condor
LOCAL_DIR = {self.folder}
LOCAL_CONFIG_FILE =
LOCAL_CONFIG_DIR =
LOCK = $(LOG)
RUN = $(LOG)
DAEMON_LIST = MASTER COLLECTOR NEGOTIATOR SCHEDD STARTD
MAIL = {shutil.which("true")}

NETWORK_INTERFACE = {LOOPBACK}
NETWORK_HOSTNAME = localhost
BIND_ALL_INTERFACES = false
ENABLE_IPV6 = false
USE_SHARED_PORT = false
CONDOR_HOST = {LOOPBACK}
COLLECTOR_HOST = {LOOPBACK}:{port}
COLLECTOR_ARGS = -port {port}
CONDOR_VIEW_HOST =
CONDOR_DEVELOPERS_COLLECTOR = NONE

# HTCondor runs no jobs for root. The token names the account that owns the jobs, whoever runs the tests.
TRUST_DOMAIN = localhost
UID_DOMAIN = localhost
SEC_TOKEN_POOL_SIGNING_KEY_FILE = $(LOCAL_DIR)/signing.key
SEC_TOKEN_DIRECTORY = $(LOCAL_DIR)/tokens
SEC_TOKEN_SYSTEM_DIRECTORY = $(SEC_TOKEN_DIRECTORY)
SEC_DEFAULT_AUTHENTICATION = REQUIRED
SEC_DEFAULT_AUTHENTICATION_METHODS = IDTOKENS, FS
ALLOW_READ = {user}@*, condor@*
ALLOW_WRITE = $(ALLOW_READ)
ALLOW_DAEMON = $(ALLOW_READ)
ALLOW_NEGOTIATOR = $(ALLOW_READ)
ALLOW_ADMINISTRATOR = $(ALLOW_READ)

NUM_CPUS = 32
MEMORY = 8192
NUM_SLOTS_TYPE_1 = 1
SLOT_TYPE_1 = 100%
SLOT_TYPE_1_PARTITIONABLE = true
MODIFY_REQUEST_EXPR_REQUESTMEMORY = RequestMemory
RUNBENCHMARKS = false
STARTD_DETECT_GPUS =
JAVA =
ENABLE_URL_TRANSFERS = false
SINGULARITY =
DOCKER =
MOUNT_UNDER_SCRATCH =
SHOULD_TRANSFER_FILES = NO

# Without cgroups, each job is measured once a second, and the pool's policy holds one that is over its request.
BASE_CGROUP =
SYSTEM_PERIODIC_HOLD = JobStatus == 2 && MemoryUsage > RequestMemory
# A test chooses a hold's reason by giving the job this attribute. It is held once it is vacated.
SYSTEM_PERIODIC_HOLD_NAMES = Test
SYSTEM_PERIODIC_HOLD_Test = JobStatus == 1 && TestReason =!= undefined
SYSTEM_PERIODIC_HOLD_Test_REASON = TestReason
SHADOW_QUEUE_UPDATE_INTERVAL = 1
POLLING_INTERVAL = 1
PID_SNAPSHOT_INTERVAL = 1
PROCD_MAX_SNAPSHOT_INTERVAL = 1
STARTER_INITIAL_UPDATE_INTERVAL = 1
STARTER_UPDATE_INTERVAL = 1

UPDATE_INTERVAL = 1
NEGOTIATOR_INTERVAL = 1
NEGOTIATOR_MIN_INTERVAL = 1
NEGOTIATOR_CYCLE_DELAY = 1
SCHEDD_MIN_INTERVAL = 1
PERIODIC_EXPR_INTERVAL = 1
"""
        return unprivileged.write_file(self.folder / "condor_config", config, mode=0o644)
