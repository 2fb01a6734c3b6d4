global:
  default_inherits: default
tools:
  default:
    cores: 1
    resubmit:
      more_memory:
        condition: memory_limit_reached and attempt <= 3
        destination: tpv_dispatcher
        scale_mem: 2
  hog:
    mem: 5
destinations:
  small_nodes:
    runner: local
    max_accepted_mem: 16
  large_nodes:
    runner: local
    min_accepted_mem: 17
    max_accepted_mem: 64
