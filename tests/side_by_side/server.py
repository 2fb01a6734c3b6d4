"""The site on which the work runs, with or without tpv-oom, and what a user does there."""

import json
import os
import shutil
import tempfile
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path

import psutil
from support.galaxy import file_present, query

from tpv_oom.harness import Galaxy
from tpv_oom.harness.process import wait_for

HERE = Path(__file__).parent
BUNDLED = Path(str(files("galaxy.tools"))) / "bundled"
DATATYPES = Path(str(files("galaxy.datatypes")))

EXTENDED_METADATA = {"metadata_strategy": "extended", "outputs_to_working_directory": True}
STATIC = {
    "runner": "local",
    "request_memory": "4G",
    "resubmit": [{"condition": "memory_limit_reached", "environment": "static_large"}],
}
JOB_CONFIG = {
    # With one worker, a job starts only when Galaxy has cleaned up after the one before.
    "runners": {"local": {"workers": 1}},
    "execution": {"environments": {"static": STATIC, "static_large": {"runner": "local", "request_memory": "8G"}}},
    "tools": [{"id": "__EXPORT_HISTORY_TO_URI__", "environment": "static"}],
}


@contextmanager
def running_site(tools, with_us, extended_metadata=False, more_rules=(), env=None, **settings):
    with tempfile.TemporaryDirectory(prefix="tpv-oom-") as name:
        folder = Path(name).resolve()
        (folder / "runs").mkdir()
        (folder / "share").mkdir()
        shutil.copy(HERE / "kill_at.py", folder / "sitecustomize.py")
        galaxy_config = {
            "default_job_shell": shutil.copy(HERE / "bash", folder),
            "file_sources": [{"type": "posix", "id": "share", "root": str(folder / "share"), "writable": True}],
            "allow_path_paste": True,
            **(EXTENDED_METADATA if extended_metadata else {}),
            **settings,
        }
        galaxy = Galaxy(
            [HERE / "tpv.yml", *more_rules],
            tools=["hog", *tools],
            rules_module="tpv_oom.rules" if with_us else "tpv.rules",
            handler=with_us,
            job_config=JOB_CONFIG,
            galaxy_config=galaxy_config,
            env=env,
            quick_metadata=not extended_metadata,
        )
        with galaxy:
            yield Site(galaxy, folder)


def baseline(name, work):
    """Return what `work` gives on Galaxy alone. With TPV_OOM_BASELINES naming a folder, it is kept there."""
    folder = os.environ.get("TPV_OOM_BASELINES")
    file = Path(folder or "", f"{name}.json")
    text = file.read_text() if folder and file.exists() else json.dumps(work(with_us=False), indent=1)
    if folder:
        file.write_text(text)
    return json.loads(text)


class Site:
    def __init__(self, galaxy, folder):
        self.galaxy = galaxy
        self.api = galaxy.api
        self.folder = folder
        self.history_id = None
        self.inputs = {}

    def new_history(self, name):
        self.history_id = self.api("POST", "histories", {"name": name})["id"]

    def submit(self, tool_id, **inputs):
        return self.api("POST", "tools", {"tool_id": tool_id, "history_id": self.history_id, "inputs": inputs})

    def run(self, tool_id, **inputs):
        """Run a tool, and return its first output, as another tool takes it."""
        outputs = self.submit(tool_id, **inputs)["outputs"]
        self.wait()
        return hda(outputs[0])

    def fetch(self, **target):
        answer = self.api("POST", "tools/fetch", {"history_id": self.history_id, "targets": [target]})
        self.wait()
        return answer

    def wait(self):
        busy = "SELECT id FROM job WHERE state NOT IN ('ok', 'error', 'deleted', 'paused', 'skipped')"
        wait_for(lambda: not query(self.galaxy, busy), "all jobs to end")

    @contextmanager
    def holding(self):
        """Hold the next attempt that is not to be killed, once its tool has run. Yields a wait for that."""
        held = self.folder / "held"
        held.unlink(missing_ok=True)
        with file_present(self.folder / "hold"):
            yield lambda: wait_for(held.exists, "a job to be held", 60)

    def wait_until_stopped(self, encoded_id):
        """Galaxy shows a job as cancelled before it has ended the job's processes."""
        self.wait()
        process_id = int(self.api("GET", f"jobs/{encoded_id}?full=true")["external_id"])
        wait_for(lambda: not psutil.pid_exists(process_id), "the job's script to end", 60)

    def kill_first_attempts(self):
        (self.folder / "kill").touch()

    def keeping_inputs(self):
        """Have a first attempt that is to be killed die before its tool starts, and so before it uses up its input."""
        return file_present(self.folder / "early")

    def killing_at(self, event, number=1):
        """Kill the Python of each first attempt at one of its audit events. See kill_at.py."""
        return file_present(self.folder / "kill_at", f"{event} {number}")

    def receive(self, session_id, content):
        """Put a file in Galaxy's store of uploads, as the web client does before it names it in a request."""
        store = self.galaxy.galaxy_config.get("new_file_path", self.galaxy.folder / "data" / "tmp")
        Path(store, session_id).write_bytes(content)
        return {"session_id": session_id, "name": session_id}

    def settle(self):
        """Run one more job, so that Galaxy has done with all others, and return its id."""
        (self.folder / "kill").unlink(missing_ok=True)
        return self.galaxy.run(user="last@example.org").id

    def runs_of(self, job_id):
        journal = self.folder / "runs" / str(job_id)
        return len(journal.read_text()) if journal.exists() else 0


def hda(dataset):
    return {"src": "hda", "id": dataset["id"]}
