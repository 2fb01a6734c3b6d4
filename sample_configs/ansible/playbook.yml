# Install tpv-oom with the galaxyproject.galaxy role. docs/deploying.md explains it.
- hosts: galaxyservers
  become: true
  pre_tasks:
    - name: Copy the tpv-oom wheel
      ansible.builtin.copy:
        src: "{{ tpv_oom_wheel }}"
        dest: "{{ tpv_oom_wheel_dir }}/"
        mode: "0644"
        directory_mode: "0755"

  roles:
    - galaxyproject.galaxy

  # Not post_tasks: Ansible restarts Galaxy before those, and a failure here must prevent the restart.
  # Keep these after any task of yours that installs packages.
  tasks:
    - name: Read the version of TPV
      ansible.builtin.command:
        argv:
          - "{{ galaxy_venv_dir }}/bin/python"
          - -c
          - from importlib.metadata import version; print(version("total-perspective-vortex"))
      environment: &galaxy_source
        PYTHONPATH: "{{ galaxy_server_dir }}/lib"  # The role does not install Galaxy itself into the virtualenv.
      register: tpv_version
      changed_when: false
      when: not ansible_check_mode

    - name: Refuse a TPV that a pin has put back
      ansible.builtin.assert:
        that: tpv_version.stdout is version("3.3", ">=")
        fail_msg: >-
          TPV is {{ tpv_version.stdout }}, and tpv-oom needs 3.3.
          Raise every pin of total-perspective-vortex in your playbooks and requirements files.
      when: not ansible_check_mode

    - name: Check the resubmit rules
      ansible.builtin.command:
        argv: ["{{ galaxy_venv_dir }}/bin/tpv-oom", check, "{{ galaxy_config_file }}"]
        chdir: "{{ galaxy_server_dir }}"
      environment: *galaxy_source
      changed_when: false
      when: not ansible_check_mode
