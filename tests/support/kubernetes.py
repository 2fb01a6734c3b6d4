"""A throwaway Kubernetes control plane: etcd, the API server, the Job controller and the scheduler. It has no nodes."""

import json
import secrets
from contextlib import ExitStack
from pathlib import Path

import requests

from . import unprivileged
from .unprivileged import LOOPBACK, ServiceError

PROGRAMS = Path(__file__).parents[2] / ".parts" / "kubernetes" / "bin"
PODS = "api/v1/namespaces/default/pods"
JOBS = "apis/batch/v1/namespaces/default/jobs"
_RBAC = "apis/rbac.authorization.k8s.io/v1/namespaces/default"


class Kubernetes:
    """Runs while its `with` block does. `config_file` is for Galaxy, which may only manage Jobs and read pods."""

    @staticmethod
    def available():
        return (PROGRAMS / "kube-apiserver").exists()

    def __enter__(self):
        with ExitStack() as stack:
            self.folder = stack.enter_context(unprivileged.temporary_folder("kubernetes-"))
            self._tokens = {user: secrets.token_hex(16) for user in ("admin", "galaxy")}
            self._certificate = self.folder / "apiserver.crt"
            self._start_daemons(stack)
            self._admit_galaxy()
            self.config_file = self._write_config("galaxy")
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *exc_info):
        self._cleanup.close()

    def call(self, method, path, body=None):
        """Ask the API server as its admin."""
        headers = {
            "Authorization": f"Bearer {self._tokens['admin']}",
            "Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json",
        }
        try:
            answer = requests.request(
                method, f"{self._url}/{path}", json=body, headers=headers, verify=str(self._certificate), timeout=60
            )
        except OSError as error:
            raise ServiceError(str(error)) from error
        if not answer.ok:
            raise ServiceError(answer.text)
        return answer.json()

    def let_galaxy_delete(self, is_allowed):
        verbs = ["get", "list", "create", "patch", *(["delete"] if is_allowed else [])]
        rules = [
            {"apiGroups": ["batch"], "resources": ["jobs"], "verbs": verbs},
            {"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list"]},
        ]
        self.call("PATCH", f"{_RBAC}/roles/galaxy", {"rules": rules})

    def _start_daemons(self, stack):
        def start(program, *options, is_ready):
            log = self.folder / f"{program}.log"
            stack.enter_context(unprivileged.daemon([PROGRAMS / program, *options], log=log, env={}, is_ready=is_ready))

        def has_logged(program, text):
            return lambda: text in (self.folder / f"{program}.log").read_text()

        etcd_port, peer_port, api_port = unprivileged.free_ports(3)
        etcd, peer = (f"http://{LOOPBACK}:{port}" for port in (etcd_port, peer_port))
        self._url = f"https://{LOOPBACK}:{api_port}"
        start(
            "etcd",
            f"--listen-client-urls={etcd}",
            f"--advertise-client-urls={etcd}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
            "--unsafe-no-fsync",
            is_ready=has_logged("etcd", "ready to serve client requests"),
        )
        unprivileged.run(["/usr/bin/openssl", "genrsa", "-out", "accounts.key", "2048"], cwd=self.folder, env={})
        tokens = "{admin},admin,admin,system:masters\n{galaxy},galaxy,galaxy\n".format(**self._tokens)
        start(
            "kube-apiserver",
            f"--etcd-servers={etcd}",
            f"--bind-address={LOOPBACK}",
            f"--advertise-address={LOOPBACK}",
            f"--secure-port={api_port}",
            f"--cert-dir={self.folder}",
            f"--token-auth-file={unprivileged.write_file(self.folder / 'tokens.csv', tokens)}",
            "--authorization-mode=RBAC",
            f"--service-account-issuer={self._url}",
            "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
            "--endpoint-reconciler-type=none",
            # No controller runs that would take the taint off a new node.
            "--disable-admission-plugins=TaintNodesByCondition",
            is_ready=lambda: self.call("GET", "api/v1/namespaces/default"),
        )
        as_admin = [f"--kubeconfig={self._write_config('admin')}", "--secure-port=0", "--leader-elect=false"]
        start("kube-scheduler", *as_admin, is_ready=has_logged("kube-scheduler", "Starting Kubernetes Scheduler"))
        start(
            "kube-controller-manager",
            *as_admin,
            "--controllers=job,serviceaccount,garbagecollector",
            is_ready=lambda: self.call("GET", "api/v1/namespaces/default/serviceaccounts/default"),
        )

    def _admit_galaxy(self):
        named = {"metadata": {"name": "galaxy"}}
        binding = {"roleRef": {"kind": "Role", "name": "galaxy"}, "subjects": [{"kind": "User", "name": "galaxy"}]}
        self.call("POST", f"{_RBAC}/roles", named)
        self.call("POST", f"{_RBAC}/rolebindings", {**named, **binding})
        self.let_galaxy_delete(True)

    def _write_config(self, user):
        cluster = {"server": self._url, "certificate-authority": str(self._certificate)}
        config = {
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": user, "user": {"token": self._tokens[user]}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": user}}],
            "current-context": "test",
        }
        return unprivileged.write_file(self.folder / f"{user}.config", json.dumps(config))
