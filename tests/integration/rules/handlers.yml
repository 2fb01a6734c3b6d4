# Loaded after sample_configs/scale_mem.yml.
tools:
  handed_over:
    resubmit:
      more_memory: &double
        condition: memory_limit_reached and attempt <= 3
        destination: tpv_dispatcher
        scale_mem: 2
        handler: second
  handed_to_a_tag:
    resubmit:
      more_memory: {<<: *double, handler: retriers}
  handed_to_nobody:
    resubmit:
      more_memory: {<<: *double, handler: nobody}
  delayed_for_long:
    resubmit:
      more_memory: {<<: *double, handler: first, delay: 600}
