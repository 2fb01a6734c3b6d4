# Heaps that follow mem, for the tools to which the shared database gives one.
tools:
  default:
    rules:
      - id: java_heap
        if: '"-Xmx" in str(entity.env)'
        env:
          _JAVA_OPTIONS: -Xmx{int(mem * 1024 * 0.9)}M -XX:+ExitOnOutOfMemoryError

  # The database fixes this one at 2 GB.
  toolshed.g2.bx.psu.edu/repos/galaxyp/morpheus/morpheus/.*:
    env:
      MONO_GC_PARAMS: max-heap-size={int(mem * 1024 * 0.9)}m
