"""Galaxy fails a job whose Kubernetes Job it cannot delete. That must not race with the attempt's real result."""

from __future__ import annotations

import logging

from galaxy.jobs.runners import BaseJobRunner, JobState

from tpv_oom.handler.host.patches import Hook
from tpv_oom.handler.host.runners.every_runner import for_our_jobs
from tpv_oom.handler.host.wrapper import AttemptWrapper

log = logging.getLogger(__name__)


@for_our_jobs
def fail_job(
    hook: Hook[BaseJobRunner], wrapper: AttemptWrapper, job_state: JobState, *args: object, **options: object
) -> None:
    if k8s_job := getattr(job_state, "k8s_job", None):
        log.warning("(%s) tpv-oom: the Kubernetes Job %s is left behind", wrapper.job_id, k8s_job.name)
    else:
        hook.original(job_state, *args, **options)
