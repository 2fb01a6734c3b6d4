# A job that keeps running out of memory gets 4, 8, 16 and 32 GB. Put the rule into your own TPV file.
global:
  default_inherits: default

tools:
  default:
    cores: 1
    mem: 4
    resubmit:
      more_memory:
        condition: memory_limit_reached and attempt <= 3
        destination: tpv_dispatcher
        scale_mem: 2
        max_mem: 64

destinations:
  nodes:
    runner: local
    max_accepted_mem: 64
    env:
      GALAXY_MEMORY_MB: "{int(mem * 1024)}"
