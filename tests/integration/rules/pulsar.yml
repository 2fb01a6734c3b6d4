# The user's name chooses the runner.
global:
  default_inherits: default

tools:
  default:
    mem: 5
    env:
      GALAXY_MEMORY_MB: "{int(mem * 1024)}"
    resubmit:
      more_memory:
        condition: memory_limit_reached and attempt <= 2
        destination: tpv_dispatcher
        scale_mem: 2
  # One that Galaxy's own handler would obey, if Pulsar's runners called it.
  plain_rule:
    resubmit:
      again: {condition: any_failure and attempt <= 2, destination: tpv_dispatcher}
  shell_legacy:
    mem: 0.5
    env: {GALAXY_MEMORY_MB: ""}

users:
  polled@.*:
    scheduling: {require: [polled]}
  queue@.*:
    scheduling: {require: [queue]}
  stubborn@.*:
    scheduling: {require: [stubborn]}

destinations:
  local:
    runner: local
  polled:
    runner: polled
    scheduling: {require: [polled]}
  stubborn:
    runner: stubborn
    scheduling: {require: [stubborn]}
  queue:
    runner: queue
    scheduling: {require: [queue]}
    params:
      jobs_directory: "{app.config.data_dir}/pulsar_staging"
