"""A local runner that reports a failure as a scheduler does: whatever verdict the job left in a file."""

from pathlib import Path

from galaxy.jobs.runners.local import LocalJobRunner


class JudgingRunner(LocalJobRunner):
    def _finish_or_resubmit_job(self, job_state, *arguments, **options):
        verdict = Path(job_state.job_wrapper.working_directory, "verdict")
        if verdict.exists():
            job_state.runner_state = verdict.read_text().strip()
            self.fail_job(job_state)
        else:
            super()._finish_or_resubmit_job(job_state, *arguments, **options)
