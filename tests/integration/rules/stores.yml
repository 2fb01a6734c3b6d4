# Loaded after sample_configs/scale_mem.yml.
tools:
  hog: {}
  on_s3:
    params: {object_store_id: s3}
  on_s3_extended:
    params: {object_store_id: s3, use_metadata_binary: false, metadata_strategy: extended}
  discover_extended:
    params: {object_store_id: first, use_metadata_binary: false, metadata_strategy: extended}
  from_disk_to_s3_to_disk:
    params:
      object_store_id: "{['first', 's3', 'second'][retry.attempt - 1]}"
      cleanup_job: onsuccess
  indexed_extended:
    params: {object_store_id: s3, use_metadata_binary: false, metadata_strategy: extended}
