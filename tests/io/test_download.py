"""data.url: downloads, retries, and the URLs that are rejected."""

import gzip
import hashlib
import time
from email.utils import formatdate

import fsspec
import pytest
import requests
from fsspec.implementations.memory import MemoryFileSystem
from support import SAMPLE, init_project, raises_error

from churnlab.io.download import TRUNCATION_MESSAGE, download_file

pytestmark = pytest.mark.slow

BODY = SAMPLE.read_bytes()
COMPRESSED_BODY = gzip.compress(BODY)
GZIP_HEADERS, NO_LENGTH = {"Content-Encoding": "gzip"}, {"Content-Length": None}


@pytest.fixture(autouse=True)
def sleep_durations(monkeypatch):
    seconds = []
    monkeypatch.setattr(time, "sleep", seconds.append)
    return seconds


def test_a_download_survives_transient_failures_and_its_checksum_is_verified(project, serve):
    url = serve((503, b""), (200, BODY[:999], {"Content-Length": len(BODY)}), (200, BODY))
    digest = hashlib.sha256(BODY).hexdigest()
    project.run(SAMPLE, {"data.url": url, "data.sha256": digest}, through="download")
    assert (project / "data/raw/download").read_bytes() == BODY
    assert project.read_json("data/raw/source.json")["sha256"] == digest


@pytest.mark.parametrize(
    ("response", "code", "pattern", "attempt_count"),
    [
        ((404, b"gone"), "download-failed", r"404.*data\.url", 1),
        ((401, b""), "download-failed", "401.*netrc", 1),
        ((500, b""), "download-retries-exhausted", " 3 .* 500 ", 3),
        ((200, BODY[:999], {"Content-Length": len(BODY)}), "download-retries-exhausted", TRUNCATION_MESSAGE, 3),
        ((200, b"\n<!DOCTYPE html><form>Sign in</form>"), "html-response", None, 1),
        ((200, b"other,bytes\n"), "checksum-mismatch", hashlib.sha256(b"other,bytes\n").hexdigest(), 1),
        ((200, b"x", {"Content-Encoding": "br"}), "unsupported-content-encoding", r"\bbr\b", 1),
        ((429, b"", {"Retry-After": 3600}), "retry-after-too-long", "3,600.* 120", 1),
    ],
    ids=["missing", "denied", "server error", "truncated", "login page", "checksum", "brotli", "long wait"],
)
def test_a_failed_download_leaves_no_file(project, serve, response, code, pattern, attempt_count):
    with raises_error(code, match=pattern):
        project.run(SAMPLE, {"data.url": serve(response), "data.sha256": "a" * 64})
    assert not project.read_files("data")
    assert len(serve.requests) == attempt_count


@pytest.mark.parametrize(
    "url_template", ["http://me:hush@{}", "http://{}?token=hush", "http://{}?a=1&X-Amz-Signature=hush"]
)
def test_a_url_with_a_secret_is_rejected_and_not_echoed(project, serve, url_template):
    with raises_error("credentials-in-url") as raised:
        project.run(SAMPLE, {"data.url": url_template.format(serve((200, BODY)).removeprefix("http://"))})
    assert "hush" not in str(raised.value)
    assert not serve.requests


def test_a_password_comes_from_netrc(project, serve, monkeypatch):
    (project / "netrc").write_text("machine 127.0.0.1 login me password hush")
    monkeypatch.setenv("NETRC", str(project / "netrc"))
    project.run(SAMPLE, {"data.url": serve((200, BODY))}, through="download")
    assert serve.requests[0]["Authorization"] == "Basic bWU6aHVzaA=="


@pytest.mark.parametrize("end", [0, 1, len(COMPRESSED_BODY) // 2, -4])
@pytest.mark.parametrize("headers", [GZIP_HEADERS, GZIP_HEADERS | NO_LENGTH, {}, NO_LENGTH], ids=str)
def test_a_truncated_gzip_stream_is_an_error(project, serve, headers, end):
    with raises_error("download-retries-exhausted", match=TRUNCATION_MESSAGE):
        project.run(SAMPLE, {"data.url": serve((200, COMPRESSED_BODY[:end], headers))}, through="download")
    assert not project.read_files("data")


@pytest.mark.parametrize(
    ("headers", "expected"),
    [(GZIP_HEADERS, BODY), (GZIP_HEADERS | NO_LENGTH, BODY), ({}, COMPRESSED_BODY)],
    ids=range(3),
)
def test_a_complete_gzip_stream_is_accepted(project, serve, headers, expected):
    project.run(
        SAMPLE,
        {"data.url": serve((200, COMPRESSED_BODY[:999], headers), (200, COMPRESSED_BODY, headers))},
        through="download",
    )
    assert (project / "data/raw/download").read_bytes() == expected


@pytest.mark.parametrize(("header", "seconds"), [("7", 7), ("in a minute", 60), ("soon", 0), ("-3", 0)])
def test_retry_after_is_honoured(project, serve, sleep_durations, capsys, header, seconds):
    if header == "in a minute":
        header = formatdate(time.time() + 60, usegmt=True)
    project.run(SAMPLE, {"data.url": serve((429, b"", {"Retry-After": header}), (200, BODY))}, through="download")
    assert sleep_durations == [pytest.approx(seconds, rel=0.1)]
    assert "429 Too Many Requests" in capsys.readouterr().err


def test_retries_back_off_exponentially(project, serve, sleep_durations):
    project.run(SAMPLE, {"data.url": serve((503, b""), (503, b""), (200, BODY))}, through="download")
    assert sleep_durations == [0, 2]


def test_progress_goes_to_the_listener_and_nothing_is_printed(tmp_path, serve, capsys):
    events = []

    class RecordingListener:
        def track_chunks(self, chunks, size):
            events.append(size)
            return chunks

        def report_retry(self, reason, delay_seconds):
            events.append(delay_seconds)

    download_file(serve((503, b""), (200, BODY)), tmp_path / "table", RecordingListener())
    assert events == [0, len(BODY)]
    assert capsys.readouterr() == ("", "")


@pytest.fixture
def bucket(monkeypatch):
    """Replace every object store with an in-memory filesystem."""
    memory = MemoryFileSystem()
    monkeypatch.setattr(fsspec, "url_to_fs", lambda url: (memory, url.partition("://")[2]))
    memory.pipe({"/exports/one.csv": BODY, "/exports/parts/0.parquet": b"PAR1", "/exports/parts/1.parquet": b"PAR1"})
    yield
    memory.rm("/exports", recursive=True)


def test_a_file_comes_from_a_bucket(project, bucket):
    project.run(SAMPLE, {"data.url": "s3://exports/one.csv"}, through="download")
    assert (project / "data/raw/download").read_bytes() == BODY


@pytest.mark.parametrize("url", ["s3://exports/parts", "gs://exports/parts/", "s3://exports/parts/*.parquet"])
def test_a_directory_in_a_bucket_is_rejected(project, bucket, url):
    with raises_error("url-is-directory", match=r"Parquet.*data\.file"):
        project.run(SAMPLE, {"data.url": url}, through="download")


@pytest.mark.parametrize(
    "link",
    [
        "drive.google.com/uc?id=hush",
        "docs.google.com/spreadsheets/d/hush/export?format=csv",
        "WWW.Dropbox.com.:443/s/hush/customers.csv?dl=1",
        "example-my.sharepoint.com/:x:/g/hush",
        "1drv.ms/x/hush",
        "app.box.com/shared/static/hush.csv",
        "cloud.example.org/index.php/s/hushhushhushhush/download",
    ],
)
def test_a_share_link_is_rejected_before_any_request_and_not_echoed(project, tmp_path, monkeypatch, link):
    monkeypatch.setattr(requests.Session, "send", lambda *_, **__: pytest.fail("a request was made"))
    with raises_error("share-link", match=r"data\.file") as stage_error:
        project.run(SAMPLE, {"data.url": f"https://{link}"})
    with raises_error("share-link") as init_error:
        init_project(tmp_path / "study", f"https://{link}", {})
    assert "hush" not in f"{stage_error.value} {init_error.value}"
    assert not (tmp_path / "study").exists()
