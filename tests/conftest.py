import os
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from filelock import FileLock
from support import Project


@pytest.fixture(scope="session", autouse=True)
def environment(tmp_path_factory):
    """Make subprocesses use this interpreter, and isolate them from the developer's settings."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
        patch.setenv("DVC_SITE_CACHE_DIR", str(tmp_path_factory.mktemp("dvc")))
        patch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
        patch.setenv("no_proxy", "127.0.0.1")
        for role in ("AUTHOR", "COMMITTER"):
            patch.setenv(f"GIT_{role}_NAME", "test")
            patch.setenv(f"GIT_{role}_EMAIL", "test@localhost")
        for name in ("DASK_SCHEDULER_ADDRESS", "CHURNLAB_THREADS", "PYTHONDONTWRITEBYTECODE", "PYTHONPATH"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture
def project(tmp_path):
    return Project.create_bare(tmp_path / "project")


def _run_make(project, target):
    (project / ".venv/bin").mkdir(parents=True, exist_ok=True)
    for tool in ("dvc", "python"):
        (project / ".venv/bin" / tool).write_text(f'#!/bin/sh\nexec "{Path(sys.executable).with_name(tool)}" "$@"\n')
        (project / ".venv/bin" / tool).chmod(0o755)
    return project.call("make", target, "--assume-old=.venv/installed")


@pytest.fixture
def make():
    """Return a function that runs a project's Makefile target, using this environment instead of installing one."""
    return _run_make


@pytest.fixture(scope="session")
def first_run(tmp_path_factory, worker_id):
    """A copy of this repository after `make run`. It is shared between tests, so copy it before modifying it."""
    base_directory = tmp_path_factory.getbasetemp()
    directory = (base_directory if worker_id == "master" else base_directory.parent) / "first_run"
    with FileLock(directory.with_suffix(".lock")):
        if not directory.exists():
            project = Project.copy_repository(directory)
            _run_make(project, "run")
            project.commit()
    return Project(directory)


@pytest.fixture
def repo(first_run, tmp_path):
    """A private copy of `first_run`."""
    return first_run.copy(tmp_path / "repo")


@pytest.fixture
def serve():
    """Start a loopback HTTP server, and yield a function that sets its responses and returns its URL.

    Each response is (status, body[, headers]), and a header that is None is omitted. The responses are sent in order,
    and the last is repeated. The function's `requests` attribute lists the headers of the requests received.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body, *extra = responses[min(len(set_responses.requests), len(responses) - 1)]
            set_responses.requests.append(self.headers)
            self.send_response(status)
            headers = {"Content-Length": len(body)} | (extra[0] if extra else {})
            for name, value in headers.items():
                if value is not None:
                    self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            """Disable logging, because tests capture stderr."""

    def set_responses(*new_responses):
        responses[:] = new_responses
        return f"http://127.0.0.1:{server.server_port}/customers.csv"

    responses, set_responses.requests = [], []
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield set_responses
        server.shutdown()
