# Small enough for real limits: 64, 128 and 256 MiB. A tool's id starts with the name of its runner.
global:
  default_inherits: default

tools:
  default:
    mem: 0.0625
    env:
      _JAVA_OPTIONS: -Xmx{int(mem * 1024 * 0.9)}M
    params:
      +RetriedByGalaxy: "true"
    resubmit:
      more_memory:
        condition: memory_limit_reached and memory_failures <= 2
        destination: tpv_dispatcher
        scale_mem: 2
  .*_timed:
    resubmit:
      more_time:
        condition: walltime_reached and walltime_failures <= 1
        destination: tpv_dispatcher
        scale_time: 100
    params:
      periodic_hold: JobStatus == 2 && time() - JobCurrentStartDate > {int(10 * retry.time_factor)}
  .*_removed:
    params:
      periodic_remove: JobStatus == 5
  htcondor.*:
    scheduling: {require: [htcondor]}

destinations:
  pool:
    runner: condor
    params:
      request_memory: "{int(mem * 1024)}"
  pool_through_python:
    inherits: pool
    runner: htcondor
    scheduling: {require: [htcondor]}
