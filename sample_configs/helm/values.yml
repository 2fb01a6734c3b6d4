# Values for the galaxyproject/galaxy-helm chart, which merges them into its own. docs/deploying.md explains them.
image:
  # Built from the Dockerfile beside this file.
  repository: registry.example.org/galaxy-tpv-oom
  tag: "26.0.0"

configs:
  job_conf.yml:
    runners:
      tpv_oom:
        load: galaxy_plugins.tpv_oom:ResubmitHandler
      k8s:
        # Without a limit, a pod that finds no room waits for ever. This one applies to first attempts too.
        k8s_unschedulable_walltime_limit: 86400
    execution:
      environments:
        tpv_dispatcher:
          rules_module: tpv_oom.rules

jobs:
  rules:
    tpv_rules_local.yml:
      tools:
        default:
          resubmit:
            more_memory:
              condition: memory_limit_reached and attempt <= 3
              destination: tpv_dispatcher
              scale_mem: 2
      destinations:
        k8s:
          # In GiB: what a pod can get on your largest node. Ladders stop here, and a larger tool fails at once.
          max_accepted_mem: 60
