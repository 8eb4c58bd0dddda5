"""Resolving the data source (a URL, a query or a local path) to a validated local table and its checksum."""

import hashlib
import os
import re
from pathlib import Path

from churnlab.core import git
from churnlab.core.config import DataParams
from churnlab.core.exceptions import ChurnlabError
from churnlab.core.source_metadata import SourceMetadata
from churnlab.io.download import DownloadListener, download_file
from churnlab.io.urls import check_url

SAMPLE_PATH = Path("data/sample.csv")
SYNTHETIC_PREFIX_PATTERN = re.compile(rb"customer_id,[^\n]*\nSYN-\d")
PREFIX_BYTES = 1024  # enough for the sample's header and first id


def resolve_source(data: DataParams, download_path: Path, listener: DownloadListener) -> SourceMetadata:
    """Return the path and checksum of the table, after verifying data.sha256.

    The result of data.url or data.query is written to `download_path`. data.file is used in place.
    """
    check_source(data)
    path = download_path if data.is_fetched else Path(data.file)
    if data.is_fetched:
        fetch_source(path, data, listener)
    digest = compute_sha256(path)
    if data.sha256 and digest != data.sha256.lower():
        if data.is_fetched:
            path.unlink()
        raise ChurnlabError(
            f"the data's SHA-256 is {digest}, but data.sha256 is {data.sha256}. "
            "If the change is intended, update data.sha256.",
            code="checksum-mismatch",
        )
    return SourceMetadata(path.as_posix(), digest, is_synthetic(path))


def fetch_source(path: Path, data: DataParams, listener: DownloadListener) -> None:
    """Download data.url, or save the result of data.query, to `path`."""
    if data.url:
        check_url(data.url)
        download_file(data.url, path, listener)
    elif data.query:
        from churnlab.io.database import fetch_query_result

        fetch_query_result(data.query, path)


def check_source(data: DataParams) -> None:
    """Raise an error if data.file is missing, or if the settings would put a secret or customer data into git."""
    if data.url:
        check_url(data.url)
    path = Path(data.file)
    if not path.exists():
        remedy = (
            "Run `make run` to regenerate it." if path == SAMPLE_PATH else "Expected a path from the project directory."
        )
        raise ChurnlabError(f"data.file {path} does not exist. {remedy}", code="file-not-found")
    if not is_synthetic(path) and _is_committable_in_project(path):
        raise ChurnlabError(
            f"git would commit the customer data in data.file {path}. Move it into data/ under a new name "
            "(after `git rm --cached` if it is tracked), and point data.file there.",
            code="tracked-by-git",
        )


def _is_committable_in_project(path: Path) -> bool:
    """Return whether the project's repository would commit `path`. Reading from another repository leaks nothing."""
    # A temporary experiment runs in a copy of the project, and DVC_ROOT names the original.
    project_directories = Path.cwd(), Path(os.environ.get("DVC_ROOT", ".")).resolve()
    resolved_path = path.resolve()
    is_in_project_repository = git.find_repository(resolved_path) in map(git.find_repository, project_directories)
    return is_in_project_repository and git.is_committable(resolved_path)


def is_synthetic(path: Path) -> bool:
    """Return whether `path` is a CSV file of generated customers, whose ids start with SYN-."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return bool(SYNTHETIC_PREFIX_PATTERN.match(file.read(PREFIX_BYTES)))


def compute_sha256(path: Path) -> str:
    """Return the hexadecimal SHA-256 of a file, or of a directory's files concatenated in path order."""
    digest = hashlib.sha256()
    for member in sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]:
        with member.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()
