"""Wordings of Galaxy's runners that we depend on, in the installed Galaxy."""

from types import SimpleNamespace

from galaxy.jobs.runners import slurm

from tpv_oom.plugin.core.record import Cause
from tpv_oom.plugin.diagnosis.facts import AttemptFacts, Kill
from tpv_oom.plugin.diagnosis.judge import judge
from tpv_oom.plugin.diagnosis.signs import load_signs
from tpv_oom.plugin.galaxy_patches.failure_report import STATES, reported_kill

WARNED_AND_CANCELLED = (
    "slurmstepd: error: Exceeded step memory limit at some point.\n"
    "slurmstepd: error: *** JOB 5 ON node1 CANCELLED AT 2025-01-02T03:04:05 ***"
)


def test_the_slurm_runners_guess_is_no_verdict():
    def verdict(message):
        return reported_kill(SimpleNamespace(runner_state=STATES.MEMORY_LIMIT_REACHED, fail_message=message)).cause

    assert (verdict(slurm.PROBABLY_OUT_OF_MEMORY_MSG), verdict(slurm.OUT_OF_MEMORY_MSG)) == (None, Cause.MEMORY)
    failure = AttemptFacts(kill=Kill(None, slurm.PROBABLY_OUT_OF_MEMORY_MSG), job_streams=(WARNED_AND_CANCELLED,))
    assert judge(failure, load_signs()).cause is Cause.OTHER
