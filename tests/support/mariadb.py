"""A private MariaDB server on a free loopback port."""

import os
import shutil
import subprocess
import tempfile
import uuid
from contextlib import suppress

import pymysql

from tests.support.processes import free_port, missing
from tests.support.waiting import PATIENCE, until


class MariaDb:
    def __init__(self):
        program = shutil.which("mariadbd", path=f"{os.environ['PATH']}:/usr/sbin") or missing("MariaDB")
        self._folder, self.port = tempfile.mkdtemp(prefix="sbridge-mariadb-"), free_port()
        where = [f"--datadir={self._folder}", f"--socket={self._folder}/socket", f"--port={self.port}"]
        options = [
            "--bind-address=127.0.0.1",
            "--skip-grant-tables",
            "--innodb-log-file-size=16M",
            "--user=root",
        ]
        self._process = subprocess.Popen(
            [program, "--no-defaults", *where, *options], stderr=subprocess.DEVNULL
        )
        until(self._connect, "MariaDB to start").close()

    def new_database(self):
        name = f"test_{uuid.uuid4().hex}"
        with self._connect() as connection:
            connection.query(f"CREATE DATABASE {name}")
        return f"mysql://root@127.0.0.1:{self.port}/{name}"

    def close(self):
        self._process.kill()
        self._process.wait(PATIENCE)
        shutil.rmtree(self._folder, ignore_errors=True)

    def _connect(self):
        with suppress(pymysql.OperationalError):
            return pymysql.connect(host="127.0.0.1", port=self.port, user="root")
