"""The recipes in sample_configs, rendered by the real tools. Nothing here starts a server or uses the network."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import galaxy.jobs
import pytest
import yaml
from support.galaxy import ROOT, SAMPLES

from tpv_oom.cli import main


def needs(program, variable):
    if not (shutil.which(program) and os.environ.get(variable)):
        pytest.skip(f"this needs {program} on PATH, and a checkout in {variable}")
    return Path(os.environ[variable]).resolve()


def run_json(capsys, *arguments):
    main([*map(str, arguments), "--json"])
    return json.loads(capsys.readouterr().out)


def ladder_of(capsys, tool, config):
    return run_json(capsys, "simulate", "--tool", tool, config)["attempts"]


@pytest.fixture
def play(tmp_path):
    """Runs the playbook on a temporary folder. The role writes Galaxy's config, and fetches and starts nothing."""
    role = needs("ansible-playbook", "TPV_OOM_ANSIBLE_ROLE")
    (tmp_path / "roles").mkdir()
    (tmp_path / "roles" / "galaxyproject.galaxy").symlink_to(role)
    library = tmp_path / "server" / "lib"
    library.mkdir(parents=True)
    (library / "galaxy").symlink_to(Path(galaxy.jobs.__file__).parents[1])
    for package in ("tpv_oom", "galaxy_plugins"):
        (library / package).symlink_to(ROOT / package)
    (tmp_path / "config").mkdir()
    (tmp_path / "tpv_oom.whl").touch()
    (tmp_path / "hosts").write_text("[galaxyservers]\nlocalhost ansible_connection=local\n")
    skipped = ("manage_clone", "fetch_dependencies", "manage_mutable_setup", "manage_database", "manage_gravity")
    variables = {
        **{f"galaxy_{step}": False for step in (*skipped, "build_client")},
        "galaxy_systemd_mode": "none",
        "galaxy_root": str(tmp_path),
        "galaxy_venv_dir": sys.prefix,
        "tpv_oom_wheel": str(tmp_path / "tpv_oom.whl"),
        "ansible_become": False,
        "ansible_python_interpreter": sys.executable,
        "ansible_remote_tmp": str(tmp_path / "remote"),
    }

    def run():
        return subprocess.run(
            ["ansible-playbook", "-i", "hosts", "-e", json.dumps(variables), SAMPLES / "ansible" / "playbook.yml"],
            cwd=tmp_path,
            env={**os.environ, "ANSIBLE_HOME": str(tmp_path), "ANSIBLE_PIPELINING": "1"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )

    return run


def test_the_role_writes_a_config_that_climbs(play, tmp_path, capsys):
    result = play()
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.index("Check the resubmit rules") < result.stdout.index("RUNNING HANDLER")
    config = tmp_path / "config" / "galaxy.yml"
    assert run_json(capsys, "check", config)["findings"] == []
    assert [attempt["mem"] for attempt in ladder_of(capsys, "cat1", config)] == [4, 8, 16, 32]


@pytest.mark.slow
def test_a_pin_that_puts_tpv_back_stops_the_play_before_the_restart(play, tmp_path):
    pinned = tmp_path / "server" / "lib" / "total_perspective_vortex-3.2.1.dist-info"
    pinned.mkdir()
    (pinned / "METADATA").write_text("Metadata-Version: 2.1\nName: total-perspective-vortex\nVersion: 3.2.1\n")
    result = play()
    assert result.returncode != 0
    assert "TPV is 3.2.1, and tpv-oom needs 3.3." in result.stdout
    assert "RUNNING HANDLER" not in result.stdout


def test_the_chart_writes_a_config_that_climbs(tmp_path, capsys, reference_data):
    chart = needs("helm", "TPV_OOM_HELM_CHART")
    rendered = subprocess.check_output(["helm", "template", "site", chart, "-f", SAMPLES / "helm" / "values.yml"])
    maps = [each["data"] for each in yaml.safe_load_all(rendered) if each and each["kind"] == "ConfigMap"]
    files = {name: text for data in maps for name, text in (data or {}).items()}
    (tmp_path / "tpv_rules_local.yml").write_text(files["tpv_rules_local.yml"])
    job_config = yaml.safe_load(files["job_conf.yml"])
    # The chart names the shared database by its URL, and its own rules by their place in the pod.
    sources = job_config["execution"]["environments"]["tpv_dispatcher"]["tpv_config_files"]
    assert [Path(source).name for source in sources] == ["db-latest.yml", "tpv_rules_local.yml"]
    sources[:] = [str(reference_data / "tpv-shared-database" / "tools.yml"), "tpv_rules_local.yml"]
    config = tmp_path / "job_conf.yml"
    config.write_text(yaml.safe_dump(job_config, sort_keys=False))

    findings = run_json(capsys, "check", config)["findings"]
    assert [each for each in findings if each["severity"] == "error" or str(tmp_path) in str(each)] == []
    limits = [attempt["params"]["limits_memory"] for attempt in ladder_of(capsys, "cat1", config)]
    assert limits == ["3.8Gi", "7.6Gi", "15.2Gi", "30.4Gi"]
    large = "toolshed.g2.bx.psu.edu/repos/artbio/gsc_scran_normalize/scran_normalize/1"
    assert [attempt["mem"] for attempt in ladder_of(capsys, large, config)] == [20, 40, 60]
