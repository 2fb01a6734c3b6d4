# Merge these into your own variables. Ansible replaces a list or a mapping that is defined twice.
galaxy_layout: root-dir
galaxy_root: /srv/galaxy
galaxy_commit_id: release_26.1

# Built in a clone of tpv-oom with: pip wheel --no-deps -w /path/to/playbook/files .
tpv_oom_wheel: tpv_oom-0.2.0-py3-none-any.whl
tpv_oom_wheel_dir: "{{ galaxy_root }}/wheels"

# The role installs these last, and together. Replace any older pin of TPV, here or in a task of your own.
galaxy_additional_venv_packages:
  - total-perspective-vortex>=3.3,<4
  - "{{ tpv_oom_wheel_dir }}/{{ tpv_oom_wheel | basename }}"

galaxy_config_files:
  - src: "{{ playbook_dir }}/files/tpv.yml"
    dest: "{{ galaxy_config_dir }}/tpv.yml"

galaxy_config:
  galaxy:
    job_config:
      runners:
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
              - "{{ galaxy_config_dir }}/tpv.yml"
