tools:
  delayed:
    resubmit:
      more_memory:
        condition: memory_limit_reached and attempt <= 3
        destination: tpv_dispatcher
        scale_mem: 2
        delay: 20 * (attempt == 1)
