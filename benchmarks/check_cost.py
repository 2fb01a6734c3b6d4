"""The CPU of `check` against simulating one tool, and of a handler's start-up check against TPV's own loading.

usage: python benchmarks/check_cost.py JOB_CONF TOOL_ID

The job config's TPV files must have absolute paths. Their Python is run.
"""

import logging
import resource
import subprocess
import sys
import threading
import time


def command_seconds(*arguments):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    status = subprocess.run([sys.executable, "-m", "tpv_oom", *arguments], capture_output=True, check=False).returncode
    assert status in (0, 1), f"{arguments[0]} could not run"
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def handler_seconds(path):
    """Return the CPU that stock TPV takes to load the files, and that the start-up check adds."""
    from galaxy.jobs import JobConfiguration
    from tpv.rules.gateway import load_destination_mapper

    from tpv_oom.admin.simulation.offline_site import OfflineApp
    from tpv_oom.plugin.checks.review import THREAD_NAME, log_findings

    logging.disable(logging.INFO)
    app = OfflineApp()
    del app.config.config_dict["job_config"]
    app.config.job_config_file = path
    app.job_config = JobConfiguration(app)
    started = time.process_time()
    load_destination_mapper(app.job_config.get_destination(None).params["tpv_config_files"])
    loaded = time.process_time()
    log_findings(app)
    for thread in threading.enumerate():
        if thread.name == THREAD_NAME:
            thread.join()
    return loaded - started, time.process_time() - loaded


if __name__ == "__main__":
    job_conf, tool = sys.argv[1:]
    one, check = command_seconds("simulate", "--tool", tool, job_conf), command_seconds("check", job_conf)
    print(f"simulate one tool: {one:.1f} s; check: {check:.1f} s; ratio {check / one:.2f}")
    stock, extra = handler_seconds(job_conf)
    print(f"TPV loads the files: {stock:.1f} s; a handler's check adds {extra:.1f} s; ratio {extra / stock:.2f}")
