# Your own file, after the shared database, whose default tool and tpvdb_slurm it builds on.
tools:
  default:
    resubmit:
      more_memory:
        condition: memory_limit_reached and memory_failures <= 3
        destination: tpv_dispatcher
        scale_mem: 2
        max_mem: 240        # the most that you would give one job

destinations:
  slurm:
    inherits: tpvdb_slurm   # asks for --mem
    runner: slurm
    max_accepted_mem: 240   # what a job can have on one node
    context:
      slurm_partition: main
