# The SCALING_FACTOR recipe that many sites already have: 5, 10, 20, 40 GB, with tpv.rules or tpv_oom.rules.
# It scales only the tools that have no mem: of their own. For new rules, start from scale_mem.yml.
global:
  default_inherits: default

tools:
  default:
    mem: 5 * int(job.destination_params.get('SCALING_FACTOR', 1)) if job.destination_params else 5
    params:
      SCALING_FACTOR: "{2 * int(job.destination_params.get('SCALING_FACTOR', 2)) if job.destination_params else 2}"
    resubmit:
      with_more_mem_on_failure:
        condition: memory_limit_reached and attempt <= 3
        destination: tpv_dispatcher
      on_failure:
        condition: any_failure and attempt <= 2
        destination: tpv_dispatcher

destinations:
  nodes:
    runner: local
    max_accepted_mem: 64
    env:
      GALAXY_MEMORY_MB: "{int(mem * 1024)}"
