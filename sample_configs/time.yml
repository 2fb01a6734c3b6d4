# Memory and time each have a ladder of their own.
global:
  default_inherits: default
  context:
    minutes: 60
    # Stands in for the retry object in `tpv dry-run`, and without tpv-oom.
    retry:
      time_factor: 1

tools:
  default:
    cores: 1
    mem: 5
    resubmit:
      more_memory:
        condition: memory_limit_reached and memory_failures <= 3
        destination: tpv_dispatcher
        scale_mem: 2
      more_time:
        condition: walltime_reached and walltime_failures <= 2
        destination: tpv_dispatcher
        scale_time: 2

destinations:
  nodes:
    runner: slurm
    max_accepted_mem: 64
    params:
      # sbatch and slurm-drmaa read 0:120:00 alike, as two hours. slurm-drmaa refuses bare minutes.
      native_specification: --mem={int(mem * 1024)} --time=0:{int(minutes * retry["time_factor"])}:00
