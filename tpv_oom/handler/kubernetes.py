"""Galaxy fails a job whose Kubernetes Job it cannot delete. That must not race with the attempt's real result."""

from __future__ import annotations

import logging
from functools import wraps
from typing import Any

from tpv_oom.handler.wrapper import AttemptWrapper

log = logging.getLogger(__name__)


def hook_runner(runner: Any) -> None:
    if not any(kind.__name__ == "KubernetesJobRunner" for kind in type(runner).__mro__):
        return
    fail_job = runner.fail_job

    @wraps(fail_job)
    def unless_only_deletion_failed(job_state: Any, *arguments: Any, **options: Any) -> None:
        wrapper = job_state.job_wrapper
        is_ours = isinstance(wrapper, AttemptWrapper) and wrapper.attempt_record
        if is_ours and hasattr(job_state, "k8s_job") and not wrapper.site.settings.observe_only:
            log.warning("(%s) tpv-oom: the Kubernetes Job %s is left behind", wrapper.job_id, job_state.k8s_job.name)
        else:
            fail_job(job_state, *arguments, **options)

    runner.fail_job = unless_only_deletion_failed
