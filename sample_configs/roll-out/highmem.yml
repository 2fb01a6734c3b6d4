# A retry that outgrows the main partition moves to the high-memory one. List this after any file that changes `slurm`.
tools:
  default:
    rules:
      - id: highmem_after_a_shortage
        if: retry.memory_failures > 0
        scheduling:
          accept: [highmem]
    resubmit:
      more_memory:
        max_mem: 1000       # raises the rule's own ceiling, and keeps the rest of it

destinations:
  highmem:
    inherits: slurm
    min_accepted_mem: 241   # or every retry would go here
    max_accepted_mem: 1000
    context:
      slurm_partition: highmem
    scheduling:
      require: [highmem]
