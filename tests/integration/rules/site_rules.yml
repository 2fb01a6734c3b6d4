tools:
  by_exit_code:
    resubmit:
      more_memory:
        condition: (exit_code > 128 or memory_limit_reached) and attempt <= 3
        destination: tpv_dispatcher
        scale_mem: 2
  at_the_ceiling:
    mem: 8
    max_mem: 8
    resubmit:
      again: {condition: any_failure and attempt <= 2, destination: tpv_dispatcher}
  no_container:
    params: {docker_enabled: true, docker_run_extra_arguments: --memory=4G}
