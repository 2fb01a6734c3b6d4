"""Every part of Galaxy and TPV that we replace, override or reach into, with the signature that we expect."""

from __future__ import annotations

from functools import partial

from tpv_oom.handler.host import claims, queue
from tpv_oom.handler.host.patches import RUNNERS_START, Mode, Part, Patch, parameters_of
from tpv_oom.handler.host.retrying_wrapper import RetryingWrapper
from tpv_oom.handler.host.runners import condor, drmaa, every_runner, htcondor, kubernetes, pulsar, pulsar_attempts
from tpv_oom.handler.host.wrapper import AttemptWrapper
from tpv_oom.mapping.tpv_internals import copy_dict

_QUEUE = "galaxy.jobs.handler:JobHandlerQueue"
_WRAPPER = "galaxy.jobs:JobWrapper"
_RUNNER = "galaxy.jobs.runners:BaseJobRunner"
_ASYNCHRONOUS = "galaxy.jobs.runners:AsynchronousJobRunner"
_PULSAR = "galaxy.jobs.runners.pulsar:PulsarJobRunner"
_KUBERNETES = "galaxy.jobs.runners.kubernetes:KubernetesJobRunner"
_DRMAA = "galaxy.jobs.runners.drmaa:DRMAAJobRunner"
_CONDOR = "galaxy.jobs.runners.condor:CondorJobRunner"
_HTCONDOR = "galaxy.jobs.runners.htcondor:HTCondorJobRunner"
_MAPPER = "tpv.core.mapper:EntityToDestinationMapper"

_JOB_WRAPPER = Part(_QUEUE, "job_wrapper", "job, use_persisted_destination")
_FAIL_JOB = "job_state, exception, message, full_status"
_FINISH = "job_state, job_stdout, job_stderr, job_id, external_job_id"
_K8S_JOB = "k8s_job, job_state"
_STATUS = "job_state, pulsar_status, full_status"

# Of two patches of one method, the later is called first.
PATCHES = (
    Patch(_JOB_WRAPPER, partial(queue.job_wrapper, AttemptWrapper), Mode.OBSERVING),
    Patch(_JOB_WRAPPER, partial(queue.job_wrapper, RetryingWrapper), Mode.RETRYING),
    Patch(Part(_QUEUE, "_JobHandlerQueue__verify_job_ready", "job, job_wrapper"), queue.verify_job_ready),
    Patch(Part(_QUEUE, "sa_session"), queue.session_without_parked_jobs),
    Patch(Part(_QUEUE, "_check_job_at_startup", "job"), claims.check_job_at_startup, Mode.RETRYING),
    Patch(Part(_PULSAR, "get_client_from_wrapper", "job_wrapper"), pulsar_attempts.get_client_from_wrapper),
    Patch(Part(_PULSAR, "get_client_from_state", "job_state"), pulsar_attempts.get_client_from_state),
    Patch(Part(_PULSAR, "_update_job_state_for_status", _STATUS), pulsar.read_failed_status, Mode.RETRYING),
    Patch(Part(_PULSAR, "_update_job_state_for_status", _STATUS), pulsar.update_job_state_for_status),
    Patch(Part(_PULSAR, "finish_job", "job_state"), pulsar.fail_killed_job, Mode.RETRYING),
    Patch(Part(_PULSAR, "finish_job", "job_state"), pulsar.finish_job),
    Patch(Part(_HTCONDOR, "_summarize_event_log", "cjs"), htcondor.summarize_event_log, Mode.RETRYING),
    Patch(Part(_HTCONDOR, "fail_job", _FAIL_JOB), condor.fail_job, Mode.RETRYING),
    Patch(Part(_HTCONDOR, "finish_job", "job_state"), condor.finish_job, Mode.RETRYING),
    Patch(Part(_CONDOR, "check_watched_items", "", uses="user_log_size"), condor.check_watched_items, Mode.RETRYING),
    Patch(Part(_CONDOR, "fail_job", _FAIL_JOB), condor.fail_job, Mode.RETRYING),
    Patch(Part(_CONDOR, "finish_job", "job_state"), condor.finish_job, Mode.RETRYING),
    Patch(Part(_DRMAA, "_finish_or_resubmit_job", _FINISH), drmaa.finish_or_resubmit_job, Mode.RETRYING),
    Patch(Part(_DRMAA, "_handle_runner_state", "runner_state, job_state"), drmaa.handle_runner_state, Mode.RETRYING),
    Patch(Part(_KUBERNETES, "check_watched_item", "job_state"), kubernetes.check_watched_item, Mode.RETRYING),
    Patch(Part(_KUBERNETES, "_handle_job_failure", _K8S_JOB), kubernetes.handle_job_failure, Mode.RETRYING),
    Patch(Part(_KUBERNETES, "_handle_unschedulable_job", _K8S_JOB), kubernetes.handle_unschedulable_job, Mode.RETRYING),
    Patch(Part(_KUBERNETES, "finish_job", "job_state"), kubernetes.finish_job, Mode.RETRYING),
    Patch(Part(_RUNNER, "runner_state_handlers"), every_runner.state_handlers),
    Patch(Part(_RUNNER, "_finish_or_resubmit_job", _FINISH), every_runner.finish_or_resubmit_job, Mode.RETRYING),
    Patch(Part(_RUNNER, "_finish_or_resubmit_job", _FINISH), every_runner.report),
    Patch(Part(_RUNNER, "fail_job", _FAIL_JOB), every_runner.report),
    Patch(Part(_ASYNCHRONOUS, "finish_job", "job_state"), every_runner.report),
    Patch(Part(_RUNNER, "queue_job", "job_wrapper"), every_runner.queue_job, Mode.RETRYING),
    Patch(Part(_RUNNER, "_ensure_db_session", "arg"), every_runner.ensure_db_session, Mode.RETRYING),
    Patch(Part(_KUBERNETES, "fail_job", _FAIL_JOB), kubernetes.fail_job, Mode.RETRYING),
    Patch(
        Part("tpv.core.entities", "default_dict_copier", "entity1, entity2, property_name"),
        lambda hook, *args: copy_dict(*args),
        Mode.RETRYING,
    ),
)

# What our wrappers override is declared by the override itself.
_OVERRIDDEN = {
    name: Part(_WRAPPER, name, parameters_of(method) if callable(method) else None)
    for wrapper in (AttemptWrapper, RetryingWrapper)
    for name, method in vars(wrapper).items()
    if getattr(getattr(method, "fget", method), "__override__", False)
}

RELIED_ON = (
    *_OVERRIDDEN.values(),
    RUNNERS_START,
    Part(_WRAPPER, "__init__", "job, queue, use_persisted_destination"),
    Part(_WRAPPER, "_setup_working_directory", "job"),
    Part(_WRAPPER, "_set_object_store_ids", "job", uses="object_store_id"),
    Part(_WRAPPER, "job_runner_mapper"),
    Part(_QUEUE, "_JobHandlerQueue__handle_waiting_jobs", "", uses="sa_session outerjoin User"),
    Part(_QUEUE, "_JobHandlerQueue__check_job_state", "job", uses="job_wrapper _JobHandlerQueue__verify_job_ready"),
    Part("galaxy.jobs.mapper:JobRunnerMapper", "get_job_destination", "params", uses="cached_job_destination"),
    Part("galaxy.jobs.mapper:JobRunnerMapper", "cache_job_destination", "raw_job_destination"),
    Part(_RUNNER, "_handle_runner_state", "runner_state, job_state", uses="runner_state_handlers"),
    Part(_HTCONDOR, "_condor_remove", "external_id, job_destination"),
    Part(_PULSAR, "_job_state", "job, job_wrapper"),
    Part(_KUBERNETES, "_pykube_api"),
    Part("galaxy.model:Job", "mark_deleted", "track_jobs_in_database, message"),
    Part("galaxy.model:Job", "update_output_states", "supports_skip_locked"),
    Part("tpv.rules.gateway", "lock_and_load_mapper", "app, referrer, tpv_config"),
    Part(_MAPPER, "match_combine_evaluate_entities", "context, tool, user"),
    Part(_MAPPER, "match_and_rank_destinations", "entity, destinations, context"),
    Part(_MAPPER, "to_galaxy_destination", "destination"),
    Part(_MAPPER, "_get_common_inherits", "context, entity_list, entity_type"),
)
