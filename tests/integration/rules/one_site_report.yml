tools:
  # The rule's last attempt is also the first at the ceiling.
  reported_rule_ends:
    resubmit:
      more_memory:
        condition: memory_limit_reached and attempt <= 2
        destination: tpv_dispatcher
        scale_mem: 2
        max_mem: 20
