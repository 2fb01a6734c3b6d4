"""A stand-in for a Kubernetes cluster: the part of the API that Galaxy uses, and pods that run as local processes."""

import json
import os
import secrets
import signal
import subprocess
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from .processes import resident_bytes_of_session
from .unprivileged import LOOPBACK


class Kubernetes:
    """Runs while its `with` block does. `jobs` holds those not yet deleted, `created` all, `bodies` every request's."""

    def __init__(self, folder):
        self.config_file = folder / "kubeconfig"
        self.jobs = {}
        self.created = []
        self.bodies = []
        self.breaks_deletion = False
        self._server = ThreadingHTTPServer((LOOPBACK, 0), _Handler)
        self._server.cluster = self

    def __enter__(self):
        config = {
            "clusters": [{"name": "test", "cluster": {"server": f"http://{LOOPBACK}:{self._server.server_port}"}}],
            "users": [{"name": "test", "user": {}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        self.config_file.write_text(json.dumps(config))
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *exc_info):
        self._server.shutdown()
        self._server.server_close()
        for job in self.created:
            job.stop()

    def answer(self, method, url, body):
        """The HTTP status and the JSON for a request."""
        kind, _, name = url.path.partition("/namespaces/default/")[2].strip("/").partition("/")
        wanted = "".join(value.partition("=")[2] for values in parse_qs(url.query).values() for value in values)
        job = self.jobs.get(name or wanted)
        if (method, kind) == ("POST", "jobs"):
            job = Job(body)
            self.jobs[job.name] = job
            self.created.append(job)
            return 201, job.manifest
        if method == "GET" and not name:
            found = job and (job.pod if kind == "pods" else job.manifest)
            return 200, {"items": [found] if found else []}
        if job is None:
            return 404, {"kind": "Status", "message": f"there is no {name} among the {kind}"}
        if method == "PATCH" and body["spec"]["parallelism"] == 0:
            job.manifest["spec"]["parallelism"] = 0
            job.stop()
        if method == "DELETE":
            if self.breaks_deletion:
                return 500, {"kind": "Status", "message": "deletion is broken"}
            job.stop()
            self.jobs.pop(name, None)
        return 200, job.manifest


class Job:
    """One pod with one container. Over its memory limit, all its processes are killed, as under cgroups v2."""

    def __init__(self, manifest):
        self.name = manifest["metadata"]["name"] = manifest["metadata"]["generateName"] + secrets.token_hex(3)
        self.manifest = {**manifest, "spec": {"parallelism": 1, **manifest["spec"]}, "status": {"active": 1}}
        template = manifest["spec"]["template"]
        self.galaxy_id = int(template["metadata"]["labels"]["app.galaxyproject.org/job_id"])
        [self.container] = template["spec"]["containers"]
        self.reason = None
        self._set_pod("Running", running={})
        self._process = subprocess.Popen(
            [*self.container["command"], *self.container["args"]],
            cwd=self.container["workingDir"],
            env={"PATH": os.defpath, **{each["name"]: each["value"] for each in self.container["env"]}},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        threading.Thread(target=self._watch, daemon=True).start()

    def stop(self):
        self._kill("Stopped")

    def _kill(self, reason):
        if self._process.poll() is None:
            self.reason = self.reason or reason
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()

    def _watch(self):
        deadline = time.monotonic() + self.manifest["spec"]["activeDeadlineSeconds"]
        while self._process.poll() is None:
            if resident_bytes_of_session(self._process.pid) > float(self.container["resources"]["limits"]["memory"]):
                self._kill("OOMKilled")
            elif time.monotonic() > deadline:
                self._kill("DeadlineExceeded")
            time.sleep(0.1)
        exit_code = 137 if self.reason else self._process.returncode
        self.reason = self.reason or ("Error" if exit_code else "Completed")
        self._set_pod("Failed" if exit_code else "Succeeded", terminated={"exitCode": exit_code, "reason": self.reason})
        if self.reason in ("Stopped", "DeadlineExceeded"):  # The Job controller deletes such a pod.
            self.pod = None
        why = "DeadlineExceeded" if self.reason == "DeadlineExceeded" else "BackoffLimitExceeded"
        failed = {"failed": 1, "conditions": [{"type": "Failed", "status": "True", "reason": why}]}
        self.manifest["status"] = {"Completed": {"succeeded": 1}, "Stopped": {"ready": 0}}.get(self.reason, failed)

    def _set_pod(self, phase, **state):
        status = {"phase": phase, "containerStatuses": [{"state": state}]}
        self.pod = {"metadata": {"name": f"{self.name}-pod"}, "status": status}


class _Handler(BaseHTTPRequestHandler):
    def _serve(self):
        text = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        self.server.cluster.bodies.append(text)
        status, answer = self.server.cluster.answer(self.command, urlsplit(self.path), text and json.loads(text))
        content = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PATCH = do_DELETE = _serve

    def log_message(self, *arguments):
        pass
