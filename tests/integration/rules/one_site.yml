# Loaded after sample_configs/scale_mem.yml: one tool for each case.
tools:
  hog: {}

  many_attempts:
    resubmit:
      more_memory: &up_to_nine
        condition: memory_limit_reached and attempt <= 9
        destination: tpv_dispatcher
        scale_mem: 2
  max_mem_in_gb:
    resubmit:
      more_memory: {<<: *up_to_nine, max_mem: 30}
  max_mem_as_size:
    resubmit:
      more_memory: {<<: *up_to_nine, max_mem: 12288MB}
  max_mem_as_percentage:
    resubmit:
      more_memory: {<<: *up_to_nine, max_mem: 50%}
  tpv_max_mem:
    max_mem: 25
    resubmit:
      more_memory: *up_to_nine
  capped_by_destination:
    scheduling: {require: [capped]}
    resubmit:
      more_memory: *up_to_nine
  percentage_of_nothing:
    scheduling: {require: [unlimited]}
    resubmit:
      more_memory: {<<: *up_to_nine, max_mem: 50%}
  reported:
    resubmit:
      more_memory: {<<: *up_to_nine, max_mem: 40}
  no_bound:
    resubmit:
      again: {condition: any_failure, destination: tpv_dispatcher}

  own_factor:
    params: {SCALING_FACTOR: the admin's}
  reads_retry:
    env:
      SEEN: "{retry.attempt} {retry.factor} {','.join(retry.causes)} {retry.memory_failures}"
    resubmit:
      again: {condition: other_failures == 1 and not memory_limit_reached, destination: tpv_dispatcher}
  tagged:
    scheduling: {require: [tagged]}

  delayed:
    resubmit:
      more_memory: {<<: *up_to_nine, delay: attempt * 2}
  delayed_for_long:
    resubmit:
      more_memory: {<<: *up_to_nine, delay: 600}
  delayed_and_kept:
    inherits: delayed_for_long
    params: {cleanup_job: onsuccess}
  gated:
    rules:
      - if: import os; retry.attempt > 1 and os.path.exists("gate")
        execute: |
          from galaxy.jobs.mapper import JobNotReadyException
          raise JobNotReadyException()
      - if: import os; retry.attempt > 1 and os.path.exists("refuse")
        fail: The large nodes are gone.
  refused_retry:
    rules:
      - if: retry.attempt > 1
        fail: No second chances.
  crashing_retry:
    rules:
      - if: retry.attempt > 1
        execute: 1 / 0
  lost_target:
    resubmit:
      more_memory: {<<: *up_to_nine, destination: nowhere}

  to_static:
    resubmit:
      more_memory: {condition: memory_limit_reached and attempt == 1, destination: static_big, scale_mem: "", max_mem: ""}
  through_a_chain:
    resubmit:
      more_memory: {<<: *up_to_nine, destination: chain}
  no_target:
    resubmit:
      more_memory: {<<: *up_to_nine, destination: ""}

  raising_condition:
    resubmit:
      more_memory: {<<: *up_to_nine, condition: attempt / 0 > 1}
      second: *up_to_nine
  own_message:
    resubmit:
      more_memory: {<<: *up_to_nine, memory_regex: "table of \\d{{2,}} buckets is full"}
  bad_regex:
    resubmit:
      more_memory: {<<: *up_to_nine, memory_regex: "(unclosed"}

  named_config_file: {}
  by_job_state:
    rules:
      - if: job is not None and job.state == "resubmitted"
        execute: |
          resubmissions = [each.state for each in job.state_history].count("resubmitted")
          entity.mem = f"({entity.mem}) * {3 ** resubmissions}"
    resubmit:
      more_memory: {condition: memory_limit_reached and attempt <= 3, destination: tpv_dispatcher}
  refined:
    resubmit:
      more_memory: {scale_mem: 3}
  whole_request:
    mem: 1.25
    env: {GALAXY_MEMORY_MB: "{int(mem) * 1024}"}
    scheduling: {require: [unlimited]}
    resubmit:
      more_memory: {scale_mem: 1.5}
  fixed_request:
    scheduling: {require: [fixed]}
  constant_size:
    env: {GALAXY_MEMORY_MB: "6144"}
    scheduling: {require: [unlimited]}

  cleanup_always:
    params: {cleanup_job: always}
  cleanup_onsuccess:
    params: {cleanup_job: onsuccess}
  cleanup_never:
    params: {cleanup_job: never}
  in_working_directory:
    params: {outputs_to_working_directory: true}
  external_metadata:
    params: {use_metadata_binary: false}
  extended_metadata:
    params: {use_metadata_binary: false, metadata_strategy: extended}
  discover_extended:
    params: {use_metadata_binary: false, metadata_strategy: extended}
  judged:
    scheduling: {require: [judged]}
  limited:
    scheduling: {require: [limited]}

  shell_unmeasured:
    params: {tpv_oom_measure: false}
  shell_gated:
    inherits: gated
  judged_again:
    scheduling: {require: [judged]}
    resubmit:
      again: {condition: any_failure and attempt == 1, destination: tpv_dispatcher}
  shell_again:
    resubmit:
      again: {condition: any_failure and attempt == 1, destination: tpv_dispatcher}
  on_batch:
    cores: 2
    mem: 3.8
    scheduling: {require: [batch]}
    resubmit:
      more_time: {condition: walltime_reached and attempt == 1, destination: tpv_dispatcher, scale_time: 2}

  manager_with_own_rule:
    resubmit:
      its_own: {condition: memory_limit_reached and attempt <= 1, destination: tpv_dispatcher, scale_mem: 2}

destinations:
  capped:
    runner: local
    max_mem: 12
    env: &request {GALAXY_MEMORY_MB: "{int(mem * 1024)}"}
    scheduling: {require: [capped]}
  unlimited:
    runner: local
    scheduling: {require: [unlimited]}
  fixed:
    runner: slurm
    params: {native_specification: --mem=6144}
    scheduling: {require: [fixed]}
  judged:
    runner: judging
    env: *request
    scheduling: {require: [judged]}
  batch:
    runner: batch
    scheduling: {require: [batch]}
    params: {cores: "{cores}", mem: "{mem}", max_run_duration: "{int(60 * retry.time_factor)}s"}
  limited:
    runner: local
    scheduling: {require: [limited]}
  tagged_small:
    runner: local
    max_accepted_mem: 10
    tags: [small]
    params: {only_here: small}
    env: {PARTITION: small}
    scheduling: {require: [tagged]}
  tagged_large:
    runner: local
    tags: [large]
    env: {PARTITION: large}
    scheduling: {require: [tagged]}
