"""A runner that keeps each submit description of Galaxy's htcondor runner, which writes none to disk."""

from pathlib import Path

from galaxy.jobs.runners import BaseJobRunner, htcondor


class SubmitLog(BaseJobRunner):
    runner_name = "SubmitLog"

    def __init__(self, app, nworkers):
        super().__init__(app, 0)

    def start(self):
        build = htcondor.build_submit_description

        def build_and_keep(**parts):
            description = build(**parts)
            with Path("submit_descriptions").open("a") as file:
                file.write(description + "\n")
            return description

        htcondor.build_submit_description = build_and_keep

    def shutdown(self):
        pass
