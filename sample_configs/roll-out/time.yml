# A job that runs out of time gets 24, 48 and at most 72 hours. A tool can have its own `hours` in its context.
global:
  context:
    hours: 24
    most_hours: 72

tools:
  default:
    resubmit:
      more_time:
        condition: walltime_reached and walltime_failures <= 5 and {hours * retry.time_factor} < {most_hours}
        destination: tpv_dispatcher
        scale_time: 2

destinations:
  slurm:
    params:
      # The database's request, with a --time that grows. Copy your own if you have changed it.
      native_specification: >-
        --nodes=1 --ntasks={cores} --mem={round(mem * 1024)}
        --time={int(min(hours * retry.time_factor, most_hours))}:00:00
        {'--gres=gres:gpu:' + str(gpus) if gpus else ''}
        {'--partition=' + slurm_partition if slurm_partition else ''}
        {'--account=' + slurm_account if slurm_account else ''}
