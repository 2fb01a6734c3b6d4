"""Every part of Galaxy and TPV that we replace, override or reach into."""

from tpv_oom.plugin.galaxy_patches.patches import RUNNERS_START, Part, parameters_of
from tpv_oom.plugin.galaxy_patches.queue import NewJobs, StoppedJobs
from tpv_oom.plugin.galaxy_patches.retrying_wrapper import RetryingWrapper
from tpv_oom.plugin.galaxy_patches.runners.cli_and_local import Cli, Local
from tpv_oom.plugin.galaxy_patches.runners.condor import Condor, HTCondor
from tpv_oom.plugin.galaxy_patches.runners.every_runner import JobScripts, Runner
from tpv_oom.plugin.galaxy_patches.runners.gcp_batch import GcpBatch
from tpv_oom.plugin.galaxy_patches.runners.kubernetes import Kubernetes
from tpv_oom.plugin.galaxy_patches.runners.pulsar import Pulsar
from tpv_oom.plugin.galaxy_patches.wrapper import AttemptWrapper
from tpv_oom.plugin.mapping import tpv_internals

RUNNERS: tuple[type[Runner], ...] = (Cli, Condor, GcpBatch, HTCondor, Kubernetes, Local, Pulsar, Runner)

_WRAPPER = "galaxy.jobs:JobWrapper"
_OVERRIDDEN = (
    Part(_WRAPPER, name, ", ".join(parameters_of(method)) if callable(method) else None)
    for wrapper in (AttemptWrapper, RetryingWrapper)
    for name, method in vars(wrapper).items()
    if getattr(getattr(method, "fget", method), "__override__", False)
)

REQUIRED = (
    *_OVERRIDDEN,
    *NewJobs.parts(),
    *StoppedJobs.parts(),
    *Runner.parts(),
    *JobScripts.parts(),
    RUNNERS_START,
    Part(_WRAPPER, "__init__", "job, queue"),
    Part(_WRAPPER, "_setup_working_directory", "job"),
    Part(_WRAPPER, "_set_object_store_ids", "job", uses="object_store_id"),
    Part(_WRAPPER, "_job_io"),
    Part(NewJobs.OWNER, "sleeper"),
    Part(_WRAPPER, "job_runner_mapper"),
    Part(NewJobs.OWNER, "_JobHandlerQueue__check_job_state", "job", "job_wrapper _JobHandlerQueue__verify_job_ready"),
    Part(Runner.OWNER, "_handle_runner_state", "runner_state, job_state", uses="runner_state_handlers"),
    Part("galaxy.jobs.mapper:JobRunnerMapper", "get_job_destination", "params", uses="cached_job_destination"),
    Part("galaxy.jobs.mapper:JobRunnerMapper", "cache_job_destination", "raw_job_destination"),
    Part("galaxy.jobs.runners.state_handlers._safe_eval", "safe_eval", "expression, variables"),
    Part("galaxy.model:Dataset", "_extra_files_path"),
    Part("galaxy.model:Job", "mark_deleted", "track_jobs_in_database"),
    Part("galaxy.model:Job", "update_output_states", "supports_skip_locked"),
    *(Part(*each) for each in tpv_internals.RELIED_ON),
)
"""Without any of these, we stay out. A runner's own parts decide only whether that runner is left to Galaxy."""


def patches_for(runner: type) -> type[Runner] | None:
    """Return the patches of the nearest base class. Classes are told by name, so that no runner is imported."""
    by_owner = {each.OWNER: each for each in RUNNERS}
    return next(filter(None, (by_owner.get(f"{kind.__module__}:{kind.__name__}") for kind in runner.__mro__)), None)
