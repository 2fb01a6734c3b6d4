"""A throwaway Pulsar server that takes jobs from RabbitMQ and submits them to the test Slurm."""

import json
import os
import shutil
import signal
from base64 import b64encode
from contextlib import ExitStack
from pathlib import Path

from . import unprivileged
from .rabbitmq import is_listening
from .unprivileged import LOOPBACK

PARTS = Path(__file__).parents[2] / ".parts"
DRMAA = os.environ.get("DRMAA_LIBRARY_PATH")
# The test Slurm makes no cgroups, so a job fills a folder as the kernel would: see `with_peak`.
METRICS = [{"type": "cgroup", "version": "2", "cgroup_mount": "$_GALAXY_JOB_DIR/cgroup"}]


def with_peak(peak_bytes):
    """A shell command after which the job's metrics show this peak."""
    folder = "cgroup/$(sed -n 's/^0:://p' /proc/self/cgroup)"
    return f"mkdir -p {folder}; touch cgroup/cgroup.controllers; echo {peak_bytes} > {folder}/memory.peak"


class Pulsar:
    """Runs while its `with` block does. Its one manager has the server's `name`.

    It submits through slurm-drmaa if DRMAA_LIBRARY_PATH is set, and with sbatch otherwise.
    """

    def __init__(self, name, release, slurm, amqp_url, **manager):
        self.name = name
        self._program = self._program_of(release)
        self._slurm = slurm
        submits = {"type": "queued_drmaa"} if DRMAA else {"type": "queued_cli", "job_plugin": "Slurm"}
        # Galaxy may be away for minutes. Pulsar also waits this long for an output that a job never wrote.
        patience = {
            f"{step}process_action_{key}": value
            for step in ("pre", "post")
            for key, value in [("max_retries", 300), ("interval_max", 2)]
        }
        self._config = {
            "message_queue_url": amqp_url,
            "managers": {name: {**submits, "min_polling_interval": 1, **patience, **manager}},
            "conda_auto_init": False,
            "dependency_resolution": {"resolvers": []},
        }
        self._running = ExitStack()

    @classmethod
    def available(cls, release):
        return cls._program_of(release).exists()

    def __enter__(self):
        with ExitStack() as stack:
            self.folder = stack.enter_context(unprivileged.temporary_folder("pulsar-"))
            self.staging_directory = self.folder / "staging"
            metrics = unprivileged.write_file(self.folder / "metrics.yml", json.dumps(METRICS))
            self._config.update(staging_directory=str(self.staging_directory), job_metrics_config_file=str(metrics))
            # Pulsar's cli manager has one request for all jobs, so a site would wrap sbatch like this.
            request = r"""$(sed -n 's/.*SLURM_REQUEST="\([^"]*\)".*/\1/p' "$1")"""
            sbatch = f'#!/bin/sh\nexec {self._slurm.folder}/bin/sbatch {request} "$1"\n'
            unprivileged.write_file(self.folder / "sbatch", sbatch, mode=0o700)
            stack.callback(self.kill)
            self.start()
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *exc_info):
        self._cleanup.close()

    def start(self):
        env = {
            "SLURM_CONF": self._slurm.env["SLURM_CONF"],
            "PATH": os.pathsep.join([str(self.folder), str(self._slurm.folder / "bin"), os.defpath]),
            "HOME": str(self.folder),
            **({"DRMAA_LIBRARY_PATH": DRMAA} if DRMAA else {}),
        }
        seen = len(self.log)
        self._running.enter_context(
            unprivileged.daemon(
                [self._program, "--app_conf_base64", b64encode(json.dumps(self._config).encode()).decode()],
                log=self.folder / "pulsar.log",
                env=env,
                is_ready=lambda: "__setup" in self.log[seen:],
                stop_signal=signal.SIGKILL,
            )
        )

    def kill(self):
        self._running.close()

    @property
    def log(self):
        file = self.folder / "pulsar.log"
        return file.read_text(errors="replace") if file.exists() else ""

    @staticmethod
    def _program_of(release):
        return PARTS / f"pulsar-{release}" / "bin" / "pulsar-main"


class FrontDoor(ExitStack):
    """A fixed address at which Pulsar finds Galaxy, whose own port changes with each start."""

    def __init__(self):
        super().__init__()
        [self._port] = unprivileged.free_ports(1)
        self.url = f"http://{LOOPBACK}:{self._port}"
        self._galaxy_url = None

    def lead_to(self, galaxy):
        if (url := galaxy._processes[0].url) != self._galaxy_url:
            self.close()
            self._galaxy_url = url
            listen = f"TCP-LISTEN:{self._port},bind={LOOPBACK},fork,reuseaddr,backlog=64"
            self.enter_context(
                unprivileged.daemon(
                    [shutil.which("socat"), listen, url.replace("http://", "TCP:")],
                    log=self.enter_context(unprivileged.temporary_folder("socat-")) / "socat.log",
                    env={},
                    is_ready=lambda: is_listening(self._port),
                )
            )
