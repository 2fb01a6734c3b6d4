"""The one node of the test Kubernetes. It runs pods as local processes, and reports on them as a kubelet does."""

import os
import signal
import subprocess
import threading
import time
from contextlib import suppress

from .kubernetes import PODS
from .processes import resident_bytes_of_session
from .unprivileged import ServiceError

GRACE_SECONDS = 4
LOW_ON_MEMORY = (
    "The node was low on resource: memory. Threshold quantity: 100Mi, available: 51200Ki. "
    "Container k8s was using 90112Ki, request is 64Mi, has larger consumption of memory. "
)
LOW_ON_DISK = "The node was low on resource: ephemeral-storage. Threshold quantity: 10Gi, available: 9437184Ki. "
NO_ROOM = "Pod was rejected: Node didn't have enough resource: memory, requested: 67108864, used: 0, capacity: 1024"
_BYTES = {"Ki": 1024, "Mi": 1024**2, "Gi": 1024**3}


class Kubelet:
    """Runs while its `with` block does. `pods` has all that were sent here.

    A pod's variable FATE can name what happens to it: see `Pod`.
    """

    def __init__(self, cluster, memory="4Gi"):
        self._cluster = cluster
        self._room = {"cpu": "64", "memory": memory, "pods": "100"}
        self._is_stopping = threading.Event()
        self._thread = threading.Thread(target=self._work, daemon=True)
        self.pods = {}

    def __enter__(self):
        status = {"capacity": self._room, "allocatable": self._room}
        self._cluster.call("POST", "api/v1/nodes", {"metadata": {"name": "node"}, "status": status})
        self._thread.start()
        return self

    def __exit__(self, *exc_info):
        self._is_stopping.set()
        self._thread.join()
        for pod in self.pods.values():
            pod.kill()

    def _work(self):
        while not self._is_stopping.wait(0.3):
            for manifest in self._cluster.call("GET", f"{PODS}?fieldSelector=spec.nodeName=node")["items"]:
                with suppress(ServiceError):  # The pod is gone.
                    self._sync(manifest)

    def _sync(self, manifest):
        name, is_deleted = manifest["metadata"]["name"], "deletionTimestamp" in manifest["metadata"]
        pod = self.pods[name] = self.pods.get(name) or Pod(manifest)
        status = pod.status(is_deleted)
        if status["phase"] != manifest["status"]["phase"]:
            self._cluster.call("PATCH", f"{PODS}/{name}/status", {"status": status})
        elif is_deleted and status["phase"] != "Running":
            self._cluster.call("DELETE", f"{PODS}/{name}?gracePeriodSeconds=0")


class Pod:
    """One container. Over its memory limit, all its processes are killed, as under cgroups v2. The fates:

    rejected: it never starts. low_on_memory, low_on_disk: it is evicted once it has made the file `evict`.
    loses_a_process: it is called OOMKilled and goes on, as under cgroups v1 when the victim is not the first process.
    """

    def __init__(self, manifest):
        self.manifest = manifest
        self.name = manifest["metadata"]["name"]
        self.galaxy_id = int(manifest["metadata"]["labels"]["app.galaxyproject.org/job_id"])
        [self._container] = manifest["spec"]["containers"]
        self.resources = self._container["resources"]
        self.ending = self.ended_at = self._process = self._kill_at = self._last_status = None
        self.started_at = time.time()
        env = {each["name"]: each.get("value", "") for each in self._container["env"]}
        self._fate = env.get("FATE")
        if self._fate == "rejected":
            self.ending = "OutOfmemory"
            self._last_status = {"phase": "Failed", "reason": self.ending, "message": NO_ROOM}
            return
        self._process = subprocess.Popen(
            [*self._container["command"], *self._container["args"]],
            cwd=self._container["workingDir"],
            env={"PATH": os.defpath, **env},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def kill(self):
        if self._process and self._process.poll() is None:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()

    def status(self, is_deleted):
        if self._last_status:
            return self._last_status
        if self._process.poll() is not None:
            code = self._process.returncode
            reason = "OOMKilled" if self._fate == "loses_a_process" else "Error" if code else "Completed"
            return self._end(reason, 128 - code if code < 0 else code, reason)
        if is_deleted:
            # The first process of a container ignores SIGTERM, so it lives until its grace is over.
            self._kill_at = self._kill_at or time.monotonic() + GRACE_SECONDS
            if time.monotonic() > self._kill_at:
                return self._end("Deleted")
        limit = self.resources["limits"]["memory"]
        limit_bytes = int(limit) if limit.isdigit() else int(limit[:-2]) * _BYTES[limit[-2:]]
        if resident_bytes_of_session(self._process.pid) > limit_bytes:
            return self._end("OOMKilled", container_reason="OOMKilled")
        message = {"low_on_memory": LOW_ON_MEMORY, "low_on_disk": LOW_ON_DISK}.get(self._fate)
        if message and os.path.exists(os.path.join(self._container["workingDir"], "working", "evict")):
            return self._end("Evicted", reason="Evicted", message=message)
        return self._status("Running", running={})

    def _end(self, ending, exit_code=137, container_reason="Error", **why):
        self.kill()
        self.ending, self.ended_at = ending, time.time()
        terminated = {"exitCode": exit_code, "reason": container_reason}
        self._last_status = {**self._status("Failed" if exit_code else "Succeeded", terminated=terminated), **why}
        return self._last_status

    def _status(self, phase, **state):
        container = {"name": self._container["name"], "image": self._container["image"], "state": state}
        return {"phase": phase, "containerStatuses": [container]}
