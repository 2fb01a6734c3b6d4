global:
  default_inherits: default
tools:
  default:
    mem: 4
    resubmit: &more_memory
      more_memory:
        condition: memory_limit_reached and attempt <= 2
        destination: tpv_dispatcher
        scale_mem: "2"
  # A default rule leaves these tools alone.
  (upload1|export_remote|__DATA_FETCH__|__EXPORT_HISTORY__|__IMPORT_HISTORY__|__SET_METADATA__)$:
    resubmit: *more_memory
  # The harness leaves out the job's own metadata step, to save time. These tools keep it.
  (MAF_filter|CONVERTER_bam_to_coodinate_sorted_bam|CONVERTER_archive_to_directory)$:
    params:
      use_metadata_binary: false
destinations:
  nodes:
    runner: local
    params:
      request_memory: "{mem}G"
