# Small enough for real limits: 64, 128 and 256 MiB. The tests add the destinations, and a user for each.
global:
  default_inherits: default

tools:
  default:
    mem: 0.0625
    context:
      attempts: 3
    resubmit:
      more_memory:
        condition: memory_limit_reached and attempt < {attempts}
        destination: tpv_dispatcher
        scale_mem: 2
  one_attempt:
    context:
      attempts: 1
  one_minute:
    params:
      job_time: "{1 if retry.attempt == 1 else 30}"
  large:
    mem: 0.125
