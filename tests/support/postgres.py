"""A private PostgreSQL server, and what can stand before it, each on a free loopback port."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import uuid
from contextlib import suppress
from pathlib import Path

import psycopg

from tests.support.processes import free_port, missing
from tests.support.waiting import PATIENCE, until


def _binaries():
    if initdb := shutil.which("initdb"):
        return Path(initdb).resolve().parent
    on_debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    return on_debian[-1].parent if on_debian else missing("PostgreSQL")


class Postgres:
    def __init__(self, *, durable=False, autovacuum=True):
        self._bin = _binaries()
        self._folder = Path(tempfile.mkdtemp(prefix="sbridge-postgres-"))
        self._options = {"cwd": self._folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self._settings = [f"--fsync={durable}", f"--autovacuum={autovacuum}"]
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            shutil.chown(self._folder, "postgres")
            self._options["user"] = "postgres"
        create = ["-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"]
        subprocess.run([self._bin / "initdb", *create], check=True, **self._options)
        rules = self._folder / "data/pg_hba.conf"
        rules.write_text("host all +needs_password 127.0.0.1/32 scram-sha-256\n" + rules.read_text())
        self.port = free_port()
        self.start()

    def url(self, name="postgres"):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{name}"

    def new_database(self):
        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def start(self):
        where = ["-h", "127.0.0.1", "-p", str(self.port)]
        serve = ["-D", "data", *where, "-k", "", "-N", "200", *self._settings]
        self._process = subprocess.Popen([self._bin / "postgres", *serve], **self._options)
        ready = [self._bin / "pg_isready", "-q", *where, "-U", "postgres"]
        until(lambda: subprocess.run(ready).returncode == 0, "PostgreSQL to start")

    def stop(self):
        """Cuts open connections and skips the checkpoint, as a crash would."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait(PATIENCE)

    def close(self):
        self.stop()
        shutil.rmtree(self._folder, ignore_errors=True)


class PgBouncer:
    """In transaction mode, with few sessions, so that clients take turns on each."""

    SESSIONS = 2

    def __init__(self, postgres):
        program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin") or missing("pgbouncer")
        self._postgres, self.port = postgres, free_port()
        self._folder = Path(tempfile.mkdtemp(prefix="sbridge-pgbouncer-"))
        (self._folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres.port} user=postgres\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            f"auth_type = any\npool_mode = transaction\ndefault_pool_size = {self.SESSIONS}\n"
            "server_round_robin = 1\n"
        )
        user = ["-u", "postgres"] if os.geteuid() == 0 else []
        self._folder.chmod(0o755)
        self._process = subprocess.Popen([program, "-q", *user, self._folder / "pgbouncer.ini"])
        until(self._listens, "PgBouncer to start")

    def new_database(self):
        return self._postgres.new_database().replace(f":{self._postgres.port}/", f":{self.port}/")

    def close(self):
        self._process.kill()
        self._process.wait(PATIENCE)
        shutil.rmtree(self._folder)

    def _listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


class Relay:
    """A way to a new database. After `go_silent`, its open connections carry nothing, and new ones work."""

    def __init__(self, postgres):
        self._to, self._sockets, self._silent = postgres.port, [], set()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.direct_url = postgres.new_database()
        self.url = self.direct_url.replace(f":{self._to}/", f":{self._listener.getsockname()[1]}/")
        threading.Thread(target=self._accept, daemon=True).start()

    def go_silent(self):
        self._silent.update(self._sockets)

    def close(self):
        for each in (self._listener, *self._sockets):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                ends = self._listener.accept()[0], socket.create_connection(("127.0.0.1", self._to))
                self._sockets += ends
                for way in (ends, ends[::-1]):
                    threading.Thread(target=self._pass_on, args=way, daemon=True).start()

    def _pass_on(self, source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                if source not in self._silent:
                    sink.sendall(data)
            if source not in self._silent:
                sink.shutdown(socket.SHUT_RDWR)


def left_in_sessions(url):
    """The settings, prepared statements and channels that a PgBouncer's next clients would inherit."""
    query = """SELECT name FROM pg_settings WHERE source = 'session' AND name <> 'application_name'
        UNION ALL SELECT statement FROM pg_prepared_statements UNION ALL SELECT pg_listening_channels()"""
    clients = [psycopg.connect(url) for _ in range(PgBouncer.SESSIONS)]
    try:
        return [name for client in clients for (name,) in client.execute(query)]
    finally:
        for client in clients:
            client.close()
