"""A temporary PostgreSQL server on the loopback interface. The benchmarks use it too."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

PASSWORD = "s3cret-word"


def find_bin_directory():
    """Return the directory of PostgreSQL's executables, or None if they are not installed."""
    initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return initdb and Path(initdb).resolve().parent


@contextmanager
def start_server(locales=()):
    """Start a server and yield its URL. `locales`, such as ja_JP, are compiled for it."""
    user = "postgres" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
    with tempfile.TemporaryDirectory() as directory, socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
        probe.close()
        Path(directory, "password").write_text(PASSWORD)
        if user:
            shutil.chown(directory, user)

        for name in locales if shutil.which("localedef") else ():
            subprocess.run(["localedef", "-i", name, "-f", "UTF-8", f"{directory}/{name}.UTF-8"], capture_output=True)
        environment = os.environ | ({"LOCPATH": directory, "LC_ALL": "C"} if locales else {})

        def run_program(program, *arguments):
            command = [find_bin_directory() / program, "-D", "data", *arguments]
            subprocess.run(command, cwd=directory, user=user, env=environment, check=True, stdout=subprocess.DEVNULL)

        run_program("initdb", "-U", "analyst", "--pwfile=password", "-A", "scram-sha-256", "-E", "UTF8", "--no-sync")
        run_program("pg_ctl", "-w", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k '' -F", "start")
        try:
            yield f"postgresql://analyst:{PASSWORD}@127.0.0.1:{port}/postgres"
        finally:
            run_program("pg_ctl", "-m", "immediate", "stop")


def execute_statement(url, statement):
    from adbc_driver_postgresql import dbapi

    with dbapi.connect(url, autocommit=True) as connection, connection.cursor() as cursor:
        cursor.adbc_statement.set_sql_query(statement)
        cursor.adbc_statement.execute_update()


def load_table(url, name, table):
    """Create or replace the table `name` from `table`, an Arrow table or record batch reader."""
    from adbc_driver_postgresql import dbapi

    with dbapi.connect(url, autocommit=True) as connection, connection.cursor() as cursor:
        cursor.adbc_ingest(name, table, mode="replace")
