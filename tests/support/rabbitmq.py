"""A throwaway RabbitMQ. Its port mapper and its port for other nodes are on loopback too."""

import os
import secrets
import shutil
import socket
from contextlib import ExitStack, contextmanager
from pathlib import Path

from . import unprivileged
from .unprivileged import LOOPBACK

# The command on the PATH is a wrapper that insists on the system's own account and folders.
SERVER = Path("/usr/lib/rabbitmq/bin/rabbitmq-server")


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


@contextmanager
def rabbitmq():
    """Yield its URL."""
    with ExitStack() as stack:
        folder = stack.enter_context(unprivileged.temporary_folder("rabbitmq-"))
        amqp_port, mapper_port, node_port = unprivileged.free_ports(3)
        password = secrets.token_hex(16)
        config = f"""\
listeners.tcp.1 = {LOOPBACK}:{amqp_port}
default_user = galaxy
default_pass = {password}
"""
        interface = "{" + LOOPBACK.replace(".", ",") + "}"
        env = {
            "PATH": os.defpath,
            "HOME": str(folder),
            "LANG": "C.UTF-8",
            "ERL_EPMD_ADDRESS": LOOPBACK,
            "ERL_EPMD_PORT": str(mapper_port),
            "RABBITMQ_NODENAME": "test@localhost",
            "RABBITMQ_DIST_PORT": str(node_port),
            # ERL_FLAGS also reaches the helper nodes that the server starts.
            "ERL_FLAGS": f"-start_epmd false -kernel inet_dist_use_interface {interface} +S 1 +sbwt none",
            "RABBITMQ_CONF_ENV_FILE": str(folder / "none"),
            "RABBITMQ_CONFIG_FILE": str(unprivileged.write_file(folder / "rabbitmq.conf", config)),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(unprivileged.write_file(folder / "plugins", "[].")),
            "RABBITMQ_MNESIA_BASE": str(folder / "data"),
            "RABBITMQ_LOG_BASE": str(folder),
            "RABBITMQ_LOGS": "-",
        }
        for name, program, port in [("epmd", shutil.which("epmd"), mapper_port), ("rabbitmq", SERVER, amqp_port)]:
            log = folder / f"{name}.log"
            stack.enter_context(
                unprivileged.daemon([program], log=log, env=env, is_ready=lambda port=port: is_listening(port))
            )
        yield f"amqp://galaxy:{password}@{LOOPBACK}:{amqp_port}//"
