# The shared TPV database with Slurm. docs/roll-out.md goes through these files.
runners:
  tpv_oom:
    load: galaxy_plugins.tpv_oom:ResubmitHandler
    observe_only: true
  slurm:
    load: galaxy.jobs.runners.slurm:SlurmJobRunner

execution:
  default: tpv_dispatcher
  environments:
    tpv_dispatcher:
      runner: dynamic
      type: python
      rules_module: tpv_oom.rules
      function: map_tool_to_destination
      tpv_config_files:
        - https://raw.githubusercontent.com/galaxyproject/tpv-shared-database/main/tools.yml
        - config/tpv.yml
