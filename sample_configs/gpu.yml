# A job that fills its GPU is retried alone on a device, in case it was only contention, and then on a larger one.
global:
  default_inherits: default
  context:
    # Stands in for the retry object in `tpv dry-run`, and without tpv-oom.
    retry:
      gpu_memory_failures: 0

tools:
  default:
    cores: 1
    mem: 8
    resubmit:
      more_memory:
        condition: memory_limit_reached and memory_failures <= 3
        destination: tpv_dispatcher
        scale_mem: 2

  alphafold:
    gpus: 1
    scheduling:
      require: [gpu]
    rules:
      - id: alone_on_a_device
        if: retry["gpu_memory_failures"] == 1
        scheduling:
          require: [whole_gpu]
      - id: larger_device
        if: retry["gpu_memory_failures"] >= 2
        scheduling:
          require: [large_gpu]
    resubmit:
      alone_on_a_device:
        condition: gpu_memory_limit_reached and gpu_memory_failures == 1
        destination: tpv_dispatcher
        message: The shared GPU was full, so this job gets a GPU to itself.
      larger_device:
        condition: gpu_memory_limit_reached and gpu_memory_failures == 2
        destination: tpv_dispatcher
        message: A whole GPU was too small for this job, so it gets a larger one.

destinations:
  cpu_nodes:
    runner: slurm
    max_accepted_mem: 64
    params:
      native_specification: --mem={int(mem * 1024)}
  # slurm-drmaa needs the "gres:" that sbatch would add by itself. docs/runners.md says more.
  shared_gpu:
    runner: slurm
    max_accepted_mem: 64
    params:
      native_specification: --gres=gres:shard:1 --mem={int(mem * 1024)}
    scheduling:
      require: [gpu]
  whole_gpu:
    runner: slurm
    max_accepted_mem: 64
    params:
      native_specification: --gres=gres:gpu:t4:1 --mem={int(mem * 1024)}
    scheduling:
      require: [gpu, whole_gpu]
  large_gpu:
    runner: slurm
    max_accepted_mem: 64
    params:
      native_specification: --gres=gres:gpu:a100:1 --mem={int(mem * 1024)}
    scheduling:
      require: [gpu, large_gpu]
