"""Downloading one file atomically, over HTTP or from object storage."""

import gzip
import re
import sys
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol
from urllib.parse import urlsplit

from churnlab.core.exceptions import ChurnlabError
from churnlab.core.filesystem import write_atomically
from churnlab.io.urls import is_http_url

if TYPE_CHECKING:
    from requests import Response
    from urllib3 import BaseHTTPResponse, Retry

# The retry limits and timeouts are heuristics. docs/data.md states them.
MAX_ATTEMPTS = 3
BACKOFF_FACTOR = 1  # urllib3 retries at once after the first failure, and after 2 seconds after the second
MAX_RETRY_AFTER_SECONDS = 120  # covers a per-minute rate limit; any longer would look like a hang
TIMEOUT_SECONDS = (10, 30)  # to connect, and between bytes
CHUNK_BYTES = 1 << 20
RETRYABLE_CLIENT_STATUSES = (408, 429)  # Request Timeout and Too Many Requests, which are retried like any 5xx
GZIP_MAGIC = b"\x1f\x8b"
UNSUPPORTED_ENCODINGS = ("br", "compress", "deflate", "zstd")  # never requested: only gzip is checked for truncation
HTML_PATTERN = re.compile(rb"(?i)\W*<(!doctype html|!--|html|head|body|script|meta)")
TRUNCATION_MESSAGE = "the download was truncated"


class DownloadListener(Protocol):
    """Receives the progress of a download, so that this module prints nothing."""

    def track_chunks(self, chunks: Iterator[bytes], size: int | None) -> Iterator[bytes]:
        """Yield the `chunks` of one attempt. `size` is their total in bytes, if it is known."""

    def report_retry(self, reason: str, delay_seconds: float) -> None:
        """Report that an attempt failed, and that the next starts after `delay_seconds`."""


class TransientDownloadError(Exception):
    """A failure that a retry may overcome. `response` is set if the cause was an HTTP status."""

    def __init__(self, reason: str, response: BaseHTTPResponse | None = None) -> None:
        super().__init__(reason)
        self.response = response


@dataclass(frozen=True)
class ResponseBody:
    """A streamed file, and its size in bytes if that is known."""

    chunks: Iterator[bytes]
    size: int | None = None


def download_file(url: str, path: Path, listener: DownloadListener) -> None:
    """Download `url` to `path` atomically, retrying transient failures.

    urllib3's `Retry` counts the attempts, computes the backoff and parses Retry-After. It is not mounted on a requests
    adapter, which stops retrying once the headers arrive, and so would not retry a truncated body.
    """
    from urllib3 import Retry
    from urllib3.exceptions import MaxRetryError

    # Retry would clamp a long Retry-After and retry too early, so its limit is disabled and ours raises an error.
    retry = Retry(total=MAX_ATTEMPTS - 1, backoff_factor=BACKOFF_FACTOR, retry_after_max=sys.maxsize)
    while True:
        try:
            return _download_once(url, path, listener)
        except TransientDownloadError as error:
            retry_after = _get_retry_after(retry, error.response)
            if retry_after > MAX_RETRY_AFTER_SECONDS:
                raise ChurnlabError(
                    f"could not download {url}: {error}, with a Retry-After of {retry_after:,.0f} seconds. "
                    f"Expected at most {MAX_RETRY_AFTER_SECONDS}. Retry after that time.",
                    code="retry-after-too-long",
                ) from None
            try:
                retry = retry.increment("GET", url, error=error)
            except MaxRetryError:
                raise ChurnlabError(
                    f"could not download {url} in {MAX_ATTEMPTS} attempts: {error}. "
                    "Check the URL and the network, or download it yourself and set data.file.",
                    code="download-retries-exhausted",
                ) from None
            delay_seconds = max(retry_after, retry.get_backoff_time())
            listener.report_retry(str(error), delay_seconds)
            time.sleep(delay_seconds)


def _get_retry_after(retry: Retry, response: BaseHTTPResponse | None) -> float:
    """Return the seconds that the Retry-After header requests, or 0 if it is absent or malformed."""
    from urllib3.exceptions import InvalidHeader

    if response is None:
        return 0
    try:
        return retry.get_retry_after(response) or 0
    except InvalidHeader, ValueError:
        return 0


def _download_once(url: str, path: Path, listener: DownloadListener) -> None:
    open_body = _open_http if is_http_url(url) else _open_bucket
    try:
        with write_atomically(path) as temporary_path:
            with open_body(url) as body, temporary_path.open("wb") as file:
                for chunk in listener.track_chunks(body.chunks, body.size):
                    if not file.tell() and HTML_PATTERN.match(chunk):
                        raise ChurnlabError(
                            f"{url} returned HTML, possibly a login page. Expected a table. "
                            "Use the file's direct URL, with any password in ~/.netrc.",
                            code="html-response",
                        )
                    file.write(chunk)
            _check_complete(temporary_path)
    except EOFError, gzip.BadGzipFile, zlib.error:
        raise TransientDownloadError(f"{TRUNCATION_MESSAGE} or its gzip stream is corrupt") from None


def _check_complete(path: Path) -> None:
    """Detect truncation that a response without Content-Length hides: an empty file, or an incomplete gzip stream."""
    with path.open("rb") as file:
        prefix = file.read(len(GZIP_MAGIC))
    if len(prefix) < len(GZIP_MAGIC):
        raise TransientDownloadError(f"{TRUNCATION_MESSAGE} at its start, or the file is empty")
    if prefix == GZIP_MAGIC:
        with gzip.open(path) as decompressed:
            while decompressed.read(CHUNK_BYTES):
                pass


@contextmanager
def _open_http(url: str) -> Iterator[ResponseBody]:
    import requests
    import urllib3

    try:
        with requests.get(url, headers={"Accept-Encoding": "gzip"}, stream=True, timeout=TIMEOUT_SECONDS) as response:
            _check_status(url, response)
            yield _get_body(url, response)
    except urllib3.exceptions.ProtocolError:
        raise TransientDownloadError(TRUNCATION_MESSAGE) from None
    except requests.exceptions.SSLError:
        raise ChurnlabError(
            f"the certificate of {url} is not trusted. Set REQUESTS_CA_BUNDLE.", code="untrusted-certificate"
        ) from None
    except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
        raise TransientDownloadError(
            f"the server is unreachable or stopped responding ({type(error).__name__})"
        ) from None


def _check_status(url: str, response: Response) -> None:
    reason = f"the server returned {response.status_code} {response.reason}"
    if response.status_code >= 500 or response.status_code in RETRYABLE_CLIENT_STATUSES:
        raise TransientDownloadError(reason, response.raw)
    if response.status_code != 200:
        is_denied = response.status_code in (401, 403)
        remedy = "Put your credentials in ~/.netrc." if is_denied else "Check data.url."
        raise ChurnlabError(f"could not download {url}: {reason}. {remedy}", code="download-failed")


def _get_body(url: str, response: Response) -> ResponseBody:
    encoding = response.headers.get("Content-Encoding", "").strip().lower()
    if encoding in UNSUPPORTED_ENCODINGS:
        raise ChurnlabError(
            f"{url} has Content-Encoding {encoding}. Expected gzip or none. Download it yourself and set data.file.",
            code="unsupported-content-encoding",
        )
    if encoding in ("gzip", "x-gzip"):
        # requests could decompress it, but does not detect a truncated stream.
        decompressed = gzip.GzipFile(fileobj=response.raw, mode="rb")
        return ResponseBody(iter(lambda: decompressed.read(CHUNK_BYTES), b""))
    size = response.headers.get("Content-Length", "")
    return ResponseBody(response.raw.stream(CHUNK_BYTES, decode_content=False), int(size) if size.isdecimal() else None)


@contextmanager
def _open_bucket(url: str) -> Iterator[ResponseBody]:
    yield ResponseBody(_iter_bucket_chunks(url))


def _iter_bucket_chunks(url: str) -> Iterator[bytes]:
    import fsspec

    scheme = urlsplit(url).scheme
    try:
        filesystem, key = fsspec.url_to_fs(url)
        if "*" in key or filesystem.isdir(key):
            copy_command = "aws s3 sync" if scheme == "s3" else "gcloud storage rsync --recursive"
            raise ChurnlabError(
                f"{url} is a directory or a pattern, but data.url expects one file. To use its Parquet files, "
                f"copy it into data/ with `{copy_command}`, and give its path as data.file.",
                code="url-is-directory",
            )
        with filesystem.open(key) as file:
            yield from iter(lambda: file.read(CHUNK_BYTES), b"")
    except ChurnlabError:
        raise
    except ImportError:
        raise ChurnlabError(
            f'{scheme}:// requires an optional dependency. Run `pip install -e ".[{scheme}]"`.', code="missing-extra"
        ) from None
    except Exception as error:  # each provider has its own exceptions and retry policy
        raise ChurnlabError(
            f"could not download {url}: {error!r}. Check the URL and the provider's environment variables.",
            code="download-failed",
        ) from None
