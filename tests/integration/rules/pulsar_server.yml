# A GB of TPV is 10 MB of Slurm's. The user's name chooses the Pulsar server.
global:
  default_inherits: default

tools:
  default:
    mem: 5
    resubmit:
      more_memory:
        condition: memory_limit_reached and attempt <= 2
        destination: tpv_dispatcher
        scale_mem: 2

users:
  old@.*:
    scheduling: {require: [old]}
  newest@.*:
    scheduling: {require: [newest]}

destinations:
  remote:
    abstract: true
    params:
      default_file_action: remote_transfer
      submit_native_specification: "--mem={int(mem * 10)}"
    env:
      SLURM_REQUEST: "--mem={int(mem * 10)}"
  old:
    inherits: remote
    runner: old
    params:
      jobs_directory: "{__import__('os').environ['STAGING_OLD']}"
    scheduling: {require: [old]}
  newest:
    inherits: remote
    runner: newest
    params:
      jobs_directory: "{__import__('os').environ['STAGING_NEWEST']}"
    scheduling: {require: [newest]}
