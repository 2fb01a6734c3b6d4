"""A job's two scripts, laid out as Galaxy lays them out, with or without the lines that record it."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

from tpv_oom.plugin.measure import job_record


@dataclass
class MeasuredJob:
    folder: Path

    def write(
        self,
        command,
        *,
        measured=True,
        shell="/bin/bash",
        tool_shell="/bin/bash",
        site="",
        strict=False,
        metadata=None,
        request_mb=64,
        **settings,
    ):
        """Write the scripts, and return the job's. `tool_shell` may begin with a command such as a container's.

        A bare cgroup is the job's own only if its limit is `request_mb`.
        """
        for name in ("", "working", "outputs", "metadata"):
            (self.folder / name).mkdir(parents=True, exist_ok=True)
            (self.folder / name).chmod(0o777)
        before = job_record.BEFORE_TOOL if measured else ""
        (self.folder / "tool_script.sh").write_text(f"{'set -e' if strict else ''}\n{before}{command}")
        job = f"cd working; {tool_shell} ../tool_script.sh > ../outputs/tool_stdout 2> ../outputs/tool_stderr; "
        job += "return_code=$?; echo $return_code > ../exit_code; "
        if metadata:
            job += f"{job_record.BEFORE_METADATA if measured else ''}\n{metadata}; "
        job += 'sh -c "exit $return_code"'
        if measured:
            settings = {"may_end_job": True, "request_bytes": request_mb << 20, **settings}
            (self.folder / job_record.FUNCTIONS).write_text(job_record.functions(**settings))
            job = job_record.around_job(job)
        script = self.folder / "job.sh"
        script.write_text(f"#!{shell}\n{site}\ncd {self.folder}\n{job}\n")
        script.chmod(0o755)
        return script

    def start(self, command, **options):
        return subprocess.Popen(
            [self.write(command, **options)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )

    def run(self, command, **options):
        """Return all that a user or Galaxy could see of the job."""
        process = self.start(command, **options)
        job_stdout, job_stderr = process.communicate(timeout=120)
        return {
            "status": process.returncode,
            "job_stdout": job_stdout,
            "job_stderr": job_stderr,
            "stdout": self.read("outputs/tool_stdout"),
            "stderr": self.read("outputs/tool_stderr"),
            "exit_code": self.read("exit_code"),
            "files": {path.name: (path.read_bytes(), path.stat().st_mode) for path in self.folder.glob("working/*")},
        }

    def read(self, name):
        return job_record.read_file(self.folder / name)

    @property
    def records(self):
        return self.read(f"metadata/{job_record.JOB_RECORD}"), self.read(f"outputs/{job_record.TOOL_RECORD}")

    @property
    def measurement(self):
        return job_record.measurement_of(*self.records)
