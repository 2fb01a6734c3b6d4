"""Small sites for the tests of mapping, `simulate` and `check`: real TPV and Galaxy's parsers, with no server."""

import copy
import json
import re

import yaml

from tpv_oom.admin.simulation.ladder import Simulator
from tpv_oom.admin.simulation.offline_site import read_setup
from tpv_oom.admin.simulation.scenario import Scenario
from tpv_oom.cli import main
from tpv_oom.plugin.config_files import ConfigFile, Entry, FileKind

DISPATCHER = {
    "runner": "dynamic",
    "type": "python",
    "rules_module": "tpv_oom.rules",
    "function": "map_tool_to_destination",
    "tpv_config_files": ["tpv.yml"],
}
RECIPE = {
    "mem": "5 * int(job.destination_params.get('SCALING_FACTOR', 1)) if job.destination_params else 5",
    "params": {
        "SCALING_FACTOR": "{2 * int(job.destination_params.get('SCALING_FACTOR', 2)) if job.destination_params else 2}"
    },
    "resubmit": {
        "with_more_mem": {"condition": "memory_limit_reached and attempt <= 3", "destination": "tpv_dispatcher"},
        "on_failure": {"condition": "any_failure and attempt <= 2", "destination": "tpv_dispatcher"},
    },
}
# What the shared database's tools read from a job.
SHARED_TOOL_PARAMS = {"kraken2_database": "standard", "reference_source": {"reference_source_selector": "cached"}}


def rule(**keys):
    """A rule that doubles memory. A key set to None is left out."""
    written = {"condition": "memory_limit_reached and attempt <= 9", "destination": "tpv_dispatcher", "scale_mem": 2}
    return {key: value for key, value in {**written, **keys}.items() if value is not None}


def tpv_config(default=None, tools=None, destinations=None, context=None, **sections):
    destinations = destinations or {"small": {"max_accepted_mem": 16}, "large": {"max_accepted_mem": 64}}
    config = {
        "global": {"default_inherits": "default", "context": context or {}},
        "tools": {"default": {"cores": 1, "mem": 5, "resubmit": {"more": rule()}, **(default or {})}, **(tools or {})},
        # The local runner reads no parameters. One of an unknown kind may read those of any scheduler.
        "destinations": {
            name: {"runner": "cluster" if keys.get("params") else "local", **keys}
            for name, keys in destinations.items()
        },
    }
    return copy.deepcopy({**config, **sections})


def job_config(dispatcher=None, environments=None, runners=None, handler=None, **sections):
    config = {
        "runners": {
            "local": {"load": "galaxy.jobs.runners.local:LocalJobRunner"},
            "tpv_oom": {"load": "galaxy_plugins.tpv_oom:ResubmitHandler", **(handler or {})},
            **(runners or {}),
        },
        "execution": {
            "default": "tpv_dispatcher",
            "environments": {"tpv_dispatcher": {**DISPATCHER, **(dispatcher or {})}, **(environments or {})},
        },
    }
    return copy.deepcopy({**config, **sections})


def write(path, config):
    text = config if isinstance(config, str) else yaml.safe_dump(config, sort_keys=False, width=1000)
    path.write_text(text)
    return str(path)


def climb(config, tool="tool", **scenario):
    setup = read_setup([ConfigFile(FileKind.TPV, Entry("tpv.yml", config))])
    return Simulator(setup).climb(Scenario(tool, **scenario))


def sizes(ladder):
    return [step.mem for step in ladder.attempts]


def run_json(capsys, *arguments):
    status = main([*map(str, arguments), "--json"])
    output = capsys.readouterr()
    assert output.err == ""
    return status, json.loads(output.out)


def refusal(capsys, *arguments):
    """What a command that cannot run prints."""
    assert main(list(map(str, arguments))) == 2
    output = capsys.readouterr()
    assert output.out == ""
    assert 1 <= len(output.err.splitlines()) <= 2
    assert "TPV_OOM_FULL_TRACEBACK" not in output.err
    return output.err


def tool_id_for(pattern):
    return re.sub(r"\.\*", "1.0", pattern).replace("\\", "")
