# Tells the tool what a rule can read of its job, but for SCALING_FACTOR, which tpv-oom adds on purpose.
global:
  default_inherits: default
tools:
  default:
    mem: 4
    env:
      SEEN_STATE: "{job.state}"
      SEEN_HISTORY: "{' '.join(each.state for each in sorted(job.state_history, key=lambda each: each.id or 1e9))}"
      SEEN_PLACE: "{job.destination_id} {job.job_runner_name} {job.job_runner_external_id}"
      SEEN_PARAMS: "{' '.join(sorted(set(job.destination_params or ()) - set(['SCALING_FACTOR'])))}"
      SEEN_MARK: "{(job.destination_params or dict()).get('mark')}"
      SEEN_INFO: "{job.info}"
      SEEN_RESULT: "{job.exit_code} {(job.tool_stderr or '').strip()}"
    params:
      mark: "after {len(job.state_history)}"
    rules:
      - if: job.state == "resubmitted"
        execute: |
          entity.mem = 4 * 2 ** [each.state for each in job.state_history].count("resubmitted")
    resubmit:
      more_memory: {condition: memory_limit_reached and attempt <= 3, destination: tpv_dispatcher}
destinations:
  nodes:
    runner: local
