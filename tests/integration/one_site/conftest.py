"""One server for all the tests in this folder. It runs the sample job config, with more environments and tools."""

import pytest
import yaml
from support.galaxy import GALAXY_RELEASE, ROOT, RULES, SABOTEUR, SAMPLES, TOOLS, WITH_SITE_PLUGINS, tools_in
from support.slurm_site import galaxy_bound_by_permissions

from tpv_oom.harness.galaxy import merged

SAMPLE = yaml.safe_load((SAMPLES / "job_conf.yml").read_text())
SAMPLE_RULES = SAMPLE["execution"]["environments"]["tpv_dispatcher"].pop("tpv_config_files")
TPV_FILES = [*(ROOT / name for name in SAMPLE_RULES), *sorted(RULES.glob("one_site*.yml"))]
TOOL_FILES = sorted(TOOLS.glob("*.xml"))


def static(mem_gb, *rules, **params):
    env = [{"name": "TPV_OOM_MEM_GB", "value": str(mem_gb)}]
    return {"runner": "local", "env": env, "resubmit": list(rules), **params}


ENVIRONMENTS = {
    "chain": {"runner": "dynamic", "type": "python", "rules_module": "site_rules", "function": "to_tpv"},
    "static_plain": static(1),
    "static_small": static(1, {"condition": "memory_limit_reached", "environment": "static_big"}),
    "static_big": static(50, {"condition": "memory_limit_reached", "environment": "static_huge"}, tags=["big"]),
    "static_huge": static(100),
    "static_again": static(1, {"condition": "any_failure and attempt < 3"}),
    "no_metrics": static(1, {"condition": "memory_limit_reached", "environment": "static_big"}, metrics=[]),
    "with_peaks": static(
        1,
        {"condition": "memory_limit_reached", "environment": "static_big"},
        tpv_mem=1,
        # A folder that the test's job fills as the kernel would.
        metrics=[{"type": "cgroup", "version": "2", "cgroup_mount": "$_GALAXY_JOB_DIR/cgroup"}],
    ),
}
BATCH = {
    "no_cloud": {"load": "local_gcp_batch:NoCloud"},
    "batch": {"load": "galaxy.jobs.runners.gcp_batch", "project_id": "none", "polling_interval": 0},
}
ROUTES = {name: name for name in ENVIRONMENTS}
JOB_CONFIG = merged(
    SAMPLE,
    {
        "runners": {
            **SABOTEUR,
            **(BATCH if GALAXY_RELEASE >= (26, 1) else {}),
            "judging": {"load": "judging_runner:JudgingRunner"},
        },
        "execution": {"environments": ENVIRONMENTS},
        "tools": [{"id": tool, "environment": environment} for tool, environment in ROUTES.items()],
        "limits": [{"type": "environment_user_concurrent_jobs", "id": "limited", "value": 2}],
    },
)
HOGS = sorted({*tools_in(*TPV_FILES), *ROUTES} - {file.stem for file in TOOL_FILES})


@pytest.fixture
def galaxy(start_galaxy):
    with galaxy_bound_by_permissions():
        return start_galaxy(
            TPV_FILES,
            tools=[*HOGS, *TOOL_FILES],
            job_config=JOB_CONFIG,
            galaxy_config={"interactivetools_enable": True, "enable_quotas": True},
            env=WITH_SITE_PLUGINS,
        )
