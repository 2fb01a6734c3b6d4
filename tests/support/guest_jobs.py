"""The sites of the tests on a real kernel, and the jobs that a test orders from them."""

import os
import re
import shlex
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from types import SimpleNamespace

import pytest
import yaml

from . import rabbitmq
from .galaxy import ROOT, query, record_of
from .guest import Guest, shared_folder
from .guest_site import (
    clients,
    galaxy_in,
    local_destination,
    memory_mb,
    slurm_destination,
    variables,
    visible_in_guests,
)
from .pulsar import FrontDoor, Pulsar

KERNEL_TESTS = ROOT / "tests" / "kernel"
TOOL_IDS = ("plain", "one_attempt", "one_minute", "large", "segfault_rule")
MB = 1024**2

# Their image, their version of cgroups, and what root does first. Galaxy needs the Slurms' job ids to differ.
GUESTS = {
    "v2": ("small", 2, "start-slurm 1000"),
    "v1": ("small", 1, "start-slurm 2000"),
    "swap": ("small", 2, "start-swap && start-slurm 3000"),
    "swap_v1": ("small", 1, "start-swap && start-slurm 4000"),
    "full": ("full", 2, "start-slurm 5000 && start-containers"),
    "htcondor": ("full", 2, "start-htcondor"),
}


def hog(size_mb, seconds=0):
    """A command that prints a line for each MB that it has filled, and then holds them. Every awk runs it."""
    fill = f"for (i = 1; i <= {size_mb}; i++) {{ held[i] = mb i; print i; fflush() }}"
    fill += f'; system("sleep {seconds}")' if seconds else ""
    return f"""awk 'BEGIN {{ mb = "x"; for (i = 0; i < 20; i++) mb = mb mb; {fill} }}'"""


def lines(count):
    return "".join(f"{number}\n" for number in range(1, count + 1))


def python(program):
    return f"python3 -c {shlex.quote(f'exec({program!r})')}"


@dataclass(frozen=True)
class Order:
    site: str
    line: str
    tool: str


def runs(line, on, tool="plain"):
    """Give a test the fixture `job`, which has run this line of shell, once for each site.

    `line` may also map names to lines. All jobs of a module are submitted together, in the order of their tests.
    """
    named = line if isinstance(line, dict) else {"": line}
    orders = {f"{site}-{name}".rstrip("-"): Order(site, text, tool) for name, text in named.items() for site in on}
    return pytest.mark.parametrize("job", orders.values(), ids=orders, indirect=True)


class GuestJob:
    """A harness job, with what its tool noted and what tpv-oom stored."""

    def __init__(self, galaxy, order, journal):
        self.galaxy = galaxy
        self.site = order.site
        self._journal = journal
        inputs = {"line": order.line, "journal": str(journal)}
        self._job = galaxy.submit(order.tool, user=f"{order.site}@example.org", inputs=inputs)

    def __getattr__(self, name):
        return getattr(self._job, name)

    @property
    def journal(self):
        """Each attempt's memory in MB, and whatever else the tool added to $JOURNAL."""
        return [int(word) if word.isdigit() else word for word in self._journal.read_text().split()]

    @property
    def failures(self):
        record = record_of(self.galaxy, self)
        return record.failures if record else ()

    @property
    def metrics(self):
        sql = "SELECT metric_name, metric_value FROM job_metric_numeric WHERE job_id = :id AND plugin = 'tpv_oom'"
        return dict(query(self.galaxy, sql, id=self.id))


class Sites(ExitStack):
    """One Galaxy with a destination for each of the named sites, and only the guests and servers that those need."""

    def __init__(self, names, handler):
        super().__init__()
        self._names = names
        self._handler = handler
        self._runners = {}
        self._path = []
        self._front_door = FrontDoor()

    def start(self):
        self.share = self.enter_context(shared_folder())
        self.guests = self._boot({SITES[name][0] for name in self._names})
        self.enter_context(visible_in_guests(self.share))
        self.enter_context(self._front_door)
        sites = self.share / "sites.yml"
        sites.write_text(yaml.safe_dump(self._tpv_config()))
        self.galaxy = self.enter_context(
            galaxy_in(
                self.share,
                [KERNEL_TESTS / "rules.yml", sites],
                tools=[self._tool(name) for name in TOOL_IDS],
                handler=self._handler,
                job_config={"runners": self._runners},
                env={"PATH": os.pathsep.join([*map(str, self._path), os.environ["PATH"]])},
            )
        )
        if "pulsar" in self._runners:
            self._front_door.lead_to(self.galaxy)

    def _boot(self, names):
        guests = {name: Guest(*GUESTS[name][:2], share=self.share) for name in names}
        # QEMU ends with the thread that started it, so the pool lasts as long as the guests.
        pool = self.enter_context(ThreadPoolExecutor(len(guests)))

        def boot(name):
            self.enter_context(guests[name]).run(f"as-root bash -c '{GUESTS[name][2]}'")

        for booting in [pool.submit(boot, name) for name in names]:
            booting.result()
        return guests

    def _tpv_config(self):
        users, destinations = {}, {}
        for name in self._names:
            guest, make = self.guests[SITES[name][0]], SITES[name][1]
            only_here = {"scheduling": {"require": [name]}}
            users[f"{name}@.*"] = only_here
            destinations[name] = make(self, guest) | only_here
            destinations[name]["env"] += variables(RUN_IN_GUEST=str(guest.runner))
        # The rule that the manual gives to sites that limit address space.
        rule = re.search(r"```yaml\n(after_a_segfault:.*?)```", (ROOT / "docs" / "diagnosis.md").read_text(), re.DOTALL)
        tools = {"segfault_rule": {"resubmit": yaml.safe_load(rule[1])}}
        return {"tools": tools, "users": users, "destinations": destinations}

    def _tool(self, name):
        # Pulsar's client copies each file below a tool's folder that the command names.
        path = self.share / "tools" / f"{name}.xml"
        path.parent.mkdir(exist_ok=True)
        path.write_text((KERNEL_TESTS / "tool.xml").read_text().replace("TOOL_ID", name))
        return path

    def slurm(self, guest):
        return slurm_destination(guest)

    def bare(self, guest):
        return local_destination(guest)

    def no_limit(self, guest):
        return local_destination(guest, launcher="")

    def shared(self, guest):
        guest.run("CGROUP_NAME=node in-cgroup 64 setsid --fork sleep infinity")
        return local_destination(guest, launcher="env CGROUP_NAME=node in-cgroup 64")

    def apptainer(self, guest, shell="/bin/bash"):
        container = {"type": "singularity", "identifier": "/containers/tiny", "shell": shell}
        params = {"singularity_enabled": True, "singularity_cmd": "apptainer", "container_override": [container]}
        params["singularity_volumes"] = f"{self.share}:rw"
        return local_destination(guest) | {"params": params}

    def apptainer_sh(self, guest):
        return self.apptainer(guest, shell="/bin/sh")

    def docker(self, guest):
        """The job's own cgroup counts no kill, as the tool is in Docker's."""
        container = {"type": "docker", "identifier": "tiny", "shell": "/bin/bash"}
        params = {"docker_enabled": True, "docker_net": "none", "container_override": [container]}
        params |= {"docker_volumes": f"{self.share}:rw", "docker_run_extra_arguments": f"--memory {memory_mb()}M"}
        return local_destination(guest, launcher="in-cgroup 256") | {"params": params}

    def htcondor(self, guest):
        self._runners["condor"] = {"load": "galaxy.jobs.runners.condor:CondorJobRunner"}
        self._path.append(clients(guest, "condor_submit", "condor_rm"))
        return {
            "runner": "condor",
            "params": {"request_memory": memory_mb()},
            "env": variables(GALAXY_MEMORY_MB=memory_mb()),
        }

    def pulsar(self, guest):
        amqp_url = self.enter_context(rabbitmq.rabbitmq())
        folder = clients(guest, "sbatch", "squeue", "sacct", "scancel").parent
        slurm = SimpleNamespace(folder=folder, env={"SLURM_CONF": ""})
        server = self.enter_context(Pulsar("guest", "newest", slurm, amqp_url, min_polling_interval=4))
        self._runners["pulsar"] = {
            "load": "galaxy.jobs.runners.pulsar:PulsarMQJobRunner",
            "amqp_url": amqp_url,
            "galaxy_url": self._front_door.url,
            "manager": server.name,
        }
        return {
            "runner": "pulsar",
            "params": {"default_file_action": "remote_transfer", "jobs_directory": str(server.staging_directory)},
            "env": variables(GALAXY_MEMORY_MB=memory_mb(), SLURM_REQUEST=f"--mem={memory_mb()}"),
        }


# A site's guest, and what makes its TPV destination.
SITES = {
    "slurm_v2": ("v2", Sites.slurm),
    "slurm_v1": ("v1", Sites.slurm),
    "slurm_swap": ("swap", Sites.slurm),
    "slurm_swap_v1": ("swap_v1", Sites.slurm),
    "slurm_24": ("full", Sites.slurm),
    "bare_v2": ("v2", Sites.bare),
    "bare_v1": ("v1", Sites.bare),
    "bare_full": ("full", Sites.bare),
    "no_limit": ("v2", Sites.no_limit),
    "shared_v2": ("v2", Sites.shared),
    "shared_v1": ("v1", Sites.shared),
    "apptainer": ("full", Sites.apptainer),
    "apptainer_sh": ("full", Sites.apptainer_sh),
    "docker": ("full", Sites.docker),
    "htcondor": ("htcondor", Sites.htcondor),
    "pulsar": ("v2", Sites.pulsar),
}
