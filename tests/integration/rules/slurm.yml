# A GB of TPV is 5 MB of Slurm's, above what the job script takes.
global:
  default_inherits: default
tools:
  default:
    mem: 10
    context:
      minutes: 30  # Jobs wait on the cluster while Galaxy restarts, however long that takes.
    resubmit:
      more_memory:
        condition: memory_limit_reached and memory_failures <= 3
        destination: tpv_dispatcher
        scale_mem: 2
      more_time:
        condition: walltime_reached and walltime_failures <= 1
        destination: tpv_dispatcher
        scale_time: 5
  short_of_time:
    context:
      minutes: 1
  files_kept:
    params: {cleanup_job: never}
  held:
    params:
      job_--begin: "{'now+3600' if retry.attempt == 2 else 'now'}"
  held_once:
    params:
      job_--begin: "{'now+3600' if __import__('os').path.exists('hold') else 'now'}"
destinations:
  cluster:
    runner: cli
    params:
      shell_plugin: LocalShell
      job_plugin: Slurm
      job_--mem: "{int(mem * 5)}"
      job_time: "{int(minutes * retry.time_factor)}"
    env:
      GALAXY_MEMORY_MB: "{int(mem * 5)}"
