# 64, 128 and 256 MiB. The user's name chooses the runner.
global:
  default_inherits: default

tools:
  default:
    mem: 0.0625
    env:
      GALAXY_MEMORY_MB: "{int(mem * 1024)}"
    params:
      submit_request_memory: "{int(mem * 1024)}"
      submit_+RetriedByGalaxy: "true"
    resubmit:
      more_memory:
        condition: memory_limit_reached and memory_failures <= 2
        destination: tpv_dispatcher
        scale_mem: 2
  extended:
    params: {remote_metadata: true, metadata_strategy: extended}
  own_policy:
    params:
      submit_periodic_remove: JobStatus == 2 && time() - JobCurrentStartDate > 5

users:
  polled@.*:
    scheduling: {require: [polled]}
  queue@.*:
    scheduling: {require: [queue]}

destinations:
  polled:
    runner: polled
    scheduling: {require: [polled]}
  queue:
    runner: queue
    scheduling: {require: [queue]}
    params:
      jobs_directory: "{app.config.data_dir}/pulsar_staging"
