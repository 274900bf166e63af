"""Debian's PostgreSQL with pgbench's tables, in a folder of the test's own, on a Unix socket."""

import contextlib
import os
import signal
import subprocess
from pathlib import Path

import pytest

from support.needs import need_root
from support.programs import NOBODY, run, running
from support.waiting import wait_for


def postgres_program(name):
    found = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))
    if not found:
        pytest.skip("needs PostgreSQL; scripts/install-deps test installs it")
    return found[-1]


class Postgres:
    """A running server. `running_postgres` makes one."""

    def __init__(self, folder):
        self.folder = folder
        self.pid = None  # of the postmaster
        self.env = {"PGHOST": folder, "PGPORT": 5432, "PGUSER": "test", "PGDATABASE": "postgres"}
        self.psql = [postgres_program("psql"), "-XqAt", "-v", "ON_ERROR_STOP=1"]

    def sql(self, statement):
        """Returns the result as text."""
        return run(*self.psql, "-c", statement, env=self.env).stdout.strip()

    def count_backends(self, condition):
        """Of the clients' backends; `condition` is on pg_stat_activity."""
        clients = "backend_type = 'client backend' AND pid <> pg_backend_pid()"
        return int(
            self.sql(f"SELECT count(*) FROM pg_stat_activity WHERE {clients} AND {condition}")
        )

    @contextlib.contextmanager
    def pgbench(self, *args, clients=4, prefix=()):
        """Runs for the length of the block, which begins once all clients are connected."""
        command = [postgres_program("pgbench"), "-n", "-c", clients, "-T", 3600, *args]
        with running(*prefix, *command, env=self.env, stdout=subprocess.DEVNULL) as process:

            def is_connected():
                assert process.poll() is None, "pgbench has ended"
                return (
                    self.count_backends("application_name = 'pgbench' AND query <> ''") >= clients
                )

            wait_for(is_connected, "pgbench to connect")
            yield process

    @contextlib.contextmanager
    def table_lock(self, table="pgbench_accounts"):
        """Holds the table for the length of the block. Gives the pid of the backend that does."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with running(*self.psql, env=self.env, **pipes) as psql:
            psql.stdin.write(f"BEGIN; LOCK TABLE {table}; SELECT pg_backend_pid();\n")
            psql.stdin.flush()
            yield int(psql.stdout.readline())
            psql.communicate("COMMIT;\n", timeout=60)


@contextlib.contextmanager
def running_postgres(folder, *, prefix=(), settings=("fsync=off",), scale=1):
    """`folder` is made, in a place that the user nobody can enter.

    `prefix` is a command that root runs and that execs the server, such as a Cgroup's.
    """
    need_root()
    server = Postgres(Path(folder))
    server.folder.mkdir()
    os.chown(server.folder, NOBODY, NOBODY)
    nobody = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
    data, log_path = server.folder / "data", server.folder / "log"
    initdb = [postgres_program("initdb"), "-U", "test", "-A", "trust", "--no-sync", "--no-locale"]
    run(*nobody, *initdb, data, cwd=server.folder)
    own = ["listen_addresses=", f"unix_socket_directories={server.folder}", "autovacuum=off"]
    options = [word for setting in (*own, *settings) for word in ("-c", setting)]
    command = [*prefix, *nobody, postgres_program("postgres"), "-D", data, *options]
    with log_path.open("wb") as log, running(*command, cwd=server.folder, stderr=log) as process:

        def is_ready():
            assert process.poll() is None, f"postgres has ended:\n{log_path.read_text()}"
            return run(postgres_program("pg_isready"), env=server.env, status=None).returncode == 0

        try:
            wait_for(is_ready, "postgres to answer")
            server.pid = process.pid
            run(postgres_program("pgbench"), "-iq", "-s", scale, env=server.env)
            yield server
        finally:
            # Its children have process groups of their own, so it must end them itself.
            process.send_signal(signal.SIGQUIT)
            process.wait(60)
