# Small enough for real limits: 64, 128 and 256 MiB.
global:
  default_inherits: default

tools:
  default:
    mem: 0.0625
    resubmit:
      more_memory:
        condition: memory_limit_reached and attempt <= 2
        destination: tpv_dispatcher
        scale_mem: 2
      more_time:
        condition: walltime_reached and attempt <= 1
        destination: tpv_dispatcher
  hurried:
    rules:
      - if: retry.attempt == 1
        scheduling: {require: [short]}

destinations:
  pods:
    runner: pods
    params:
      docker_enabled: true
      docker_default_container_id: unused
      requests_memory: "{int(mem * 1024)}Mi"
      limits_memory: "{int(mem * 1024)}Mi"
  short_pods:
    inherits: pods
    runner: short_pods
    scheduling: {require: [short]}
