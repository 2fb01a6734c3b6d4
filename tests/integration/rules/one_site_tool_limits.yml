# Sizes at which a real Java heap is small: 512 MB, then 1 GB.
tools:
  java_fixed: &small
    mem: 0.5
  java_sites_options:
    <<: *small
    env: {_JAVA_OPTIONS: -Xms16m -Xmx48m -Dnote=kept}
  java_sites_heap:
    <<: *small
    env:
      _JAVA_OPTIONS: -Xmx{int(mem * 160)}M
  java_at_the_ceiling:
    <<: *small
    max_mem: 0.5
  untold:
    scheduling: {require: [unlimited]}
    params: {local_slots: 2}
  told_for_each_slot:
    scheduling: {require: [unlimited]}
    env: {GALAXY_MEMORY_MB_PER_SLOT: "777"}
  ends_at_the_ceiling:
    max_mem: 40
users:
  small@.*: *small
  small_extended@.*:
    <<: *small
    params: {use_metadata_binary: false, metadata_strategy: extended}
