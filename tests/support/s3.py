"""A throwaway S3 server: moto's, in a process of its own on a loopback port."""

import socket
import subprocess
import sys
from contextlib import contextmanager

import boto3

from tpv_oom.harness.process import wait_for

from .unprivileged import LOOPBACK, free_ports

BUCKET = "galaxy"
KEYS = {"access_key": "testing", "secret_key": "testing"}


@contextmanager
def s3_server():
    """Yield the server's URL and its one bucket."""
    (port,) = free_ports(1)
    url = f"http://{LOOPBACK}:{port}"
    command = [sys.executable, "-m", "moto.server", "--host", LOOPBACK, "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            wait_for(lambda: _is_listening(port), "the S3 server", 120)
            credentials = {"aws_access_key_id": KEYS["access_key"], "aws_secret_access_key": KEYS["secret_key"]}
            s3 = boto3.resource("s3", endpoint_url=url, region_name="us-east-1", **credentials)
            yield url, s3.create_bucket(Bucket=BUCKET)
        finally:
            server.kill()


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0
