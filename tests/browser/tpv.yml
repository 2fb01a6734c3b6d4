global:
  default_inherits: default
tools:
  default:
    mem: 8
    resubmit:
      more_memory:
        condition: memory_limit_reached and attempt <= 3
        destination: tpv_dispatcher
        scale_mem: 2
        max_mem: 32
  at_the_ceiling:
    mem: 32
  delayed:
    resubmit:
      more_memory: {delay: 3600}
destinations:
  cluster:
    runner: slurm  # The harness runs its jobs locally.
    params:
      native_specification: --mem={int(mem * 1024)}
