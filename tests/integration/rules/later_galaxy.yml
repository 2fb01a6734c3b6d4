# Loaded after sample_configs/scale_mem.yml.
tools:
  hog: {}
  moves:
    scheduling: {require: [own_directory]}
  remote:
    scheduling: {require: [remote]}
  loses_its_node:
    scheduling: {require: [judged]}
    resubmit:
      again: {condition: node_failure and attempt == 1, destination: tpv_dispatcher}

destinations:
  own_directory:
    runner: local
    scheduling: {require: [own_directory]}
    params:
      job_working_directory: "{app.config.data_dir}/scratch_{int(mem)}"
  remote:
    runner: pulsar
    scheduling: {require: [remote]}
  judged:
    runner: judging
    scheduling: {require: [judged]}
