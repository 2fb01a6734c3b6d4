# Double the memory of any job that runs out of it, up to three times.
global:
  default_inherits: default

tools:
  default:
    cores: 1
    mem: 5
    resubmit:
      more_memory:
        condition: memory_limit_reached and attempt <= 3
        destination: tpv_dispatcher
        scale_mem: 2
        max_mem: 512

  # A tool's own mem: scales too, and so does whatever is derived from it: 8, 16, 32, 64.
  picard:
    mem: 8
    env:
      _JAVA_OPTIONS: -Xmx{int(mem * 1024 * 0.9)}M

# The local runner can only tell a tool its size. With a scheduler, ask for the memory, as roll-out/tpv.yml does.
destinations:
  small_nodes:
    runner: local
    max_accepted_mem: 16
    env:
      GALAXY_MEMORY_MB: "{int(mem * 1024)}"
  large_nodes:
    runner: local
    max_accepted_mem: 64
    env:
      GALAXY_MEMORY_MB: "{int(mem * 1024)}"
