"""Ask a site's rules whether they would have retried a failed job. Of `report`, only this needs Galaxy."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

from tpv_oom.commands.output import counted, quiet_galaxy, warn
from tpv_oom.config_files.config_file import read_config_file
from tpv_oom.core.causes import Cause
from tpv_oom.core.errors import InputError
from tpv_oom.core.record import FailedAttempt
from tpv_oom.core.sizes import BYTES_PER_GB, exceeds
from tpv_oom.history.stored_job import StoredJob
from tpv_oom.preflight.simulation.scenario import Scenario

# All that is known of a job's need is that it was more than the job had.
_JUST_OVER = 1.001


class SimulatedRules:
    def __init__(self, sources: Sequence[str]) -> None:
        """Load the files as `simulate` does. Raises InputError if they cannot be used."""
        files = [read_config_file(source) for source in sources]
        with quiet_galaxy():
            from tpv_oom.preflight.simulation.ladder import Simulator
            from tpv_oom.preflight.simulation.offline_site import read_setup

            self._simulator = Simulator(read_setup(files))
            self._simulator.load_all()
        self._try = lru_cache(maxsize=10_000)(self._simulate)
        self._undecided = 0
        self._first_fault = ""

    def would_retry(self, job: StoredJob) -> bool:
        """Return whether the rules retry a job that met a limit: for memory, with more than the job had."""
        failure = job.unrecorded
        if not failure or not failure.is_retriable or failure.attempt.cause is Cause.OTHER:
            return False
        is_retried, fault = self._try(job.tool_id, job.input_bytes, failure.attempt)
        if fault and not is_retried:
            self._undecided += 1
            self._first_fault = self._first_fault or f"Job {job.id}: {fault}"
        return is_retried

    def warn_of_faults(self) -> None:
        if self._undecided:
            jobs = counted(self._undecided, "job")
            warn(f"'would retry' leaves out {jobs} for which `tpv-oom simulate` meets a fault. {self._first_fault}")

    def _simulate(self, tool_id: str, input_bytes: int | None, failed: FailedAttempt) -> tuple[bool, str | None]:
        too_small_gb = failed.given.mem_gb if failed.cause is Cause.MEMORY else None
        scenario = Scenario(
            tool_id,
            failures=(failed.cause.value,),
            need_gb=too_small_gb and too_small_gb * _JUST_OVER,
            # The job may have had more than the rules give it here. Its ladder would have started from that.
            reported_gb=too_small_gb,
            seconds=failed.seconds,
            exit_code=failed.exit_code,
            input_gb=None if input_bytes is None else input_bytes / BYTES_PER_GB,
            # Nearly all jobs have a user, and many sites' rules read one or refuse a job without.
            user_email="user@example.org",
        )
        try:
            with quiet_galaxy():
                ladder = self._simulator.climb(scenario)
        except InputError as error:
            return False, str(error)
        is_retried = any(not step.mem or exceeds(step.mem, too_small_gb or 0) for step in ladder.attempts[1:])
        return is_retried, next(iter(ladder.errors), None)
