# The user's name chooses the destination.
global:
  default_inherits: default

tools:
  default:
    mem: 5
    resubmit:
      more_memory:
        condition: memory_limit_reached and attempt <= 1
        destination: tpv_dispatcher
        scale_mem: 2

users:
  remote_eval@.*:
    scheduling: {require: [remote_eval]}
  pulsar_extended@.*:
    scheduling: {require: [pulsar_extended]}

destinations:
  remote_eval:
    runner: local
    scheduling: {require: [remote_eval]}
    params: {metadata_strategy: extended, tool_evaluation_strategy: remote}
  pulsar_extended:
    runner: pulsar
    scheduling: {require: [pulsar_extended]}
    params: {metadata_strategy: extended, remote_metadata: true, default_file_action: copy}
