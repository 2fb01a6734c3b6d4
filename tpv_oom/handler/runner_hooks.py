"""Put our handler in place of Galaxy's on another runner, and guard the ways by which a job reaches it."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

from galaxy.jobs.runners.state_handlers import resubmit as galaxy_resubmit

from tpv_oom.handler import evidence, htcondor, kubernetes, pulsar
from tpv_oom.handler.failure import on_failure
from tpv_oom.handler.site import Site
from tpv_oom.handler.wrapper import AttemptWrapper

log = logging.getLogger(__name__)


def hook_runner(site: Site, runner: Any) -> None:
    # Going first would not do: where we decline, Galaxy's handler would retry past our ceiling.
    others = [each for each in runner.runner_state_handlers.get("failure", []) if each is not galaxy_resubmit.failure]
    runner.runner_state_handlers["failure"] = [partial(on_failure, site), *others]
    htcondor.hook_runner(runner)
    kubernetes.hook_runner(runner)
    pulsar.hook_runner(runner)
    _intercept(runner, "fail_job", _keep_status)
    _intercept(runner, "finish_job", lambda *_, **__: False)
    _intercept(runner, "_finish_or_resubmit_job", partial(_before_finishing, site, runner))


def _intercept(runner: Any, name: str, takes_over: Callable[..., bool]) -> None:
    """A late report for an old attempt must stop here: `fail_job` would kill the job's current one."""
    original = getattr(runner, name, None)
    if original is None:
        return

    @wraps(original)
    def guarded(job_state: Any, *arguments: Any, **options: Any) -> Any:
        wrapper = job_state.job_wrapper
        if isinstance(wrapper, AttemptWrapper):
            try:
                if wrapper.is_outlived():
                    log.info("(%s) tpv-oom ignores a late report for an earlier attempt", wrapper.job_id)
                    return None
                if takes_over(job_state, *arguments, **options):
                    return None
            except Exception:
                log.exception("(%s) tpv-oom failed; the job ends in Galaxy's usual way", wrapper.job_id)
        return original(job_state, *arguments, **options)

    setattr(runner, name, guarded)


def _keep_status(job_state: Any, *_: Any, full_status: dict[str, Any] | None = None, **__: Any) -> bool:
    job_state.job_wrapper.full_status = full_status
    return False


def _before_finishing(site: Site, runner: Any, job_state: Any, job_stdout: str, job_stderr: str, **_: Any) -> bool:
    if job_state.job_wrapper.attempt_record is None or site.settings.observe_only:
        return False
    _keep_evidence_until_the_end(job_state)
    if runner_state := evidence.unreported_kill(site, job_state, job_stderr):
        job_state.runner_state = runner_state
        job_state.fail_message = "The scheduler killed this job."
        runner.fail_job(job_state)
    return runner_state is not None


def _keep_evidence_until_the_end(job_state: Any) -> None:
    """Galaxy deletes the exit code before it acts on it, so a restart in between would lose the attempt's result.

    Files in the working directory go with it, under the same `cleanup_job`.
    """
    folder = os.path.join(os.path.abspath(job_state.job_wrapper.working_directory), "")
    paths = filter(None, (getattr(job_state, name, None) for name in job_state.cleanup_file_attributes))
    if all(os.path.abspath(path).startswith(folder) for path in paths):
        job_state.cleanup = lambda: None
