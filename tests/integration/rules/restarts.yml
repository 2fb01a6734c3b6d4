# Loaded after the recipe, which the tools `hog` and `gated` follow.
tools:
  scaled: &scaled
    mem: 8
    params: {SCALING_FACTOR: unused}
    env: {SIZE: "{mem}"}
    resubmit:
      with_more_mem_on_failure: &double
        condition: memory_limit_reached and attempt <= 3
        destination: tpv_dispatcher
        scale_mem: 2
  delayed:
    <<: *scaled
    resubmit:
      with_more_mem_on_failure: {<<: *double, delay: 45 * (attempt == 1)}
  outgrows:
    resubmit:
      with_more_mem_on_failure: {condition: memory_limit_reached and attempt <= 9, destination: tpv_dispatcher}
