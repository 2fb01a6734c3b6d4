"""The throwaway Slurm with an accounting database, without which no request can name a cluster."""

import socket
from pathlib import Path

from . import unprivileged
from .slurm import Slurm
from .unprivileged import LOOPBACK

PART = Path(__file__).parents[2] / ".parts" / "slurmdbd"


class SlurmWithAccounting(Slurm):
    def _start_accounting(self, stack):
        [libraries] = (PART / "usr" / "lib").glob("*-linux-gnu")
        [plugins] = Path("/usr/lib").glob("*-linux-gnu/slurm-wlm")
        [port] = unprivileged.free_ports(1)
        database, munge = self.folder / "mariadb.socket", self.folder / "munge.socket"
        unprivileged.run(["mkdir", "mariadb"], cwd=self.folder, env={})
        mariadb = [
            PART / "usr" / "sbin" / "mariadbd",
            "--no-defaults",
            f"--basedir={PART / 'usr'}",
            f"--datadir={self.folder / 'mariadb'}",
            f"--socket={database}",
            "--skip-networking",
            "--skip-grant-tables",
        ]
        self._start(stack, mariadb, database.exists, LD_LIBRARY_PATH=str(libraries))
        config = f"""\
DbdHost={socket.gethostname().partition(".")[0]}
DbdAddr={LOOPBACK}
DbdPort={port}
CommunicationParameters=NoInAddrAny
SlurmUser={self.user}
AuthType=auth/munge
AuthInfo=socket={munge}
PidFile={self.folder}/slurmdbd.pid
PluginDir={libraries}/slurm-wlm:{plugins}
StorageType=accounting_storage/mysql
StorageHost=localhost
"""
        unprivileged.write_file(self.folder / "slurmdbd.conf", config)
        with (self.folder / "slurm.conf").open("a") as file:
            file.write(
                "AccountingStorageType=accounting_storage/slurmdbd\n"
                f"AccountingStorageHost={LOOPBACK}\nAccountingStoragePort={port}\nAccountingStoragePass={munge}\n"
            )
        env = {"LD_LIBRARY_PATH": str(libraries), "MYSQL_UNIX_PORT": str(database)}
        self._start(stack, [PART / "usr" / "sbin" / "slurmdbd", "-D"], self._accounting_answers, **env)

    def _accounting_answers(self):
        unprivileged.run(["sacctmgr", "list", "cluster"], cwd=self.folder, env=self.env)
        return True
