# A GB of TPV is 10 MB of Grid Engine's, which limits the address space.
global:
  default_inherits: default
tools:
  default:
    mem: 10
    context:
      seconds: 1800
    resubmit:
      more_memory:
        condition: memory_limit_reached and memory_failures <= 2
        destination: tpv_dispatcher
        scale_mem: 2
  short_of_time:
    context:
      seconds: 10
destinations:
  cluster:
    runner: drmaa
    params:
      native_specification: >-
        -l h_vmem={int(mem * 10)}M,h_rt={seconds}{' -h' if __import__('os').path.exists('hold') else ''}
