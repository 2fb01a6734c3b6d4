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
  old_runner:
    scheduling: {require: [old]}

destinations:
  pool:
    runner: htcondor
    params:
      request_memory: "{int(mem * 1024)}"
  old_pool:
    inherits: pool
    runner: condor
    scheduling: {require: [old]}
