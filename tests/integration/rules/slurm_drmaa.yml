# A GB of TPV is 5 MB of Slurm's, above what the job script takes. A tool's id starts with the name of its runner.
global:
  default_inherits: default
tools:
  default:
    mem: 10
    context:
      minutes: 30
      clusters: ""
    resubmit:
      more_memory:
        condition: memory_limit_reached and memory_failures <= 2
        destination: tpv_dispatcher
        scale_mem: 2
      more_time:
        condition: walltime_reached and walltime_failures <= 1
        destination: tpv_dispatcher
        scale_time: 5
  .*_short_of_time:
    context:
      minutes: 1
  .*_on_a_named_cluster:
    context:
      clusters: " --clusters=test"
  drmaa.*:
    scheduling: {require: [plain]}
destinations:
  cluster:
    runner: slurm
    params:
      native_specification: >-
        --mem={int(mem * 5)} --time=0:{int(minutes * retry.time_factor)}:00
        --no-requeue{clusters}{' --partition=closed' if __import__('os').path.exists('hold') else ''}
    env:
      GALAXY_MEMORY_MB: "{int(mem * 5)}"
  cluster_through_drmaa_alone:
    inherits: cluster
    runner: drmaa
    scheduling: {require: [plain]}
