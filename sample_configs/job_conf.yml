runners:
  # First, so that it is in place before any other runner reports a failure.
  tpv_oom:
    load: galaxy_plugins.tpv_oom:ResubmitHandler
  local:
    load: galaxy.jobs.runners.local:LocalJobRunner

execution:
  default: tpv_dispatcher
  environments:
    tpv_dispatcher:
      runner: dynamic
      type: python
      rules_module: tpv_oom.rules
      function: map_tool_to_destination
      tpv_config_files:
        - sample_configs/scale_mem.yml
