"""How the time of `tpv-oom check` grows with the number of tools: 10,000 against 1,000, in one run."""

import tempfile
import time
from pathlib import Path

import yaml

from tpv_oom.admin.commands.output import quiet_galaxy
from tpv_oom.admin.simulation.offline_site import read_setup
from tpv_oom.admin.simulation.whole_site import check_site
from tpv_oom.plugin.config_files import read_config_file

RULE = {"condition": "memory_limit_reached and attempt <= 3", "destination": "tpv_dispatcher", "scale_mem": 2}
SLURM = {"runner": "slurm", "params": {"native_specification": "--mem={int(mem * 1024)}"}}


def seconds_for(count, folder):
    tools = {"default": {"mem": 4, "resubmit": {"more": RULE}}}
    for number in range(count):
        own_rule = {"resubmit": {"more": {"scale_mem": 3}}} if number % 10 == 0 else {}
        tools[f"toolshed.example.org/repos/owner/repo{number}/tool{number}/.*"] = {"mem": 8, **own_rule}
    config = {"global": {"default_inherits": "default"}, "tools": tools, "destinations": {"a": SLURM}}
    path = folder / f"{count}.yml"
    path.write_text(yaml.safe_dump(config))
    started = time.process_time()
    assert check_site(read_setup([read_config_file(str(path))])).findings == []
    return time.process_time() - started


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name, quiet_galaxy():
        few, many = (seconds_for(count, Path(name)) for count in (1000, 10_000))
    print(f"1,000 tools: {few:.1f} s; 10,000 tools: {many:.1f} s; ratio {many / few:.1f}")
