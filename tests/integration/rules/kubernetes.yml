# Small enough for real limits: 64, 128 and 256 MiB. The node has 4 GiB.
global:
  default_inherits: default

tools:
  default:
    mem: 0.0625
    context: {fate: none}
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
  outgrows_the_node:
    resubmit:
      more_memory:
        condition: memory_limit_reached and attempt <= 2
        destination: tpv_dispatcher
        scale_mem: 128
  # The tests' kubelet does this to the first attempt.
  low_on_memory:
    context: {fate: low_on_memory}
  low_on_disk:
    context: {fate: low_on_disk}
  loses_a_process:
    context: {fate: loses_a_process}
  rejected:
    context: {fate: rejected}

destinations:
  pods:
    runner: pods
    params:
      docker_enabled: true
      docker_default_container_id: unused
      requests_memory: "{int(mem * 1024)}Mi"
      limits_memory: "{int(mem * 1024)}Mi"
      k8s_extra_job_envs: "FATE: {fate if retry.attempt == 1 else 'none'}"
  short_pods:
    inherits: pods
    runner: short_pods
    scheduling: {require: [short]}
