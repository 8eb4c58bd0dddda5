"""Hashing, storing and restoring files with DVC's library."""

import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dvc.exceptions import DvcException
from dvc.ignore import DvcIgnoreFilter
from dvc.repo import Repo
from dvc_data.hashfile.build import build
from dvc_data.hashfile.hash_info import HashInfo
from dvc_data.hashfile.transfer import transfer
from dvc_data.hashfile.tree import Tree
from dvc_objects.errors import ObjectFormatError

from churnlab.core.exceptions import ChurnlabError
from churnlab.experiments.dvc_adapter.lock import HashRecord

DVC_TEMPORARY_DIRECTORY = Path(".dvc/tmp")  # ignored by both git and DVC
DVCIGNORE = Path(".dvcignore")


@contextmanager
def _translate_dvc_errors(action: str) -> Iterator[None]:
    try:
        yield
    except DvcException as error:
        raise ChurnlabError(f"DVC could not {action}: {error}", code="dvc-failed") from None


def track_file(path: str) -> None:
    """Run `dvc add` on `path`, in the project that contains the working directory."""
    with _translate_dvc_errors(f"add {path}"), Repo() as repo:
        repo.scm_context.quiet = True  # Otherwise DVC suggests a `git add`, which the caller runs.
        repo.add(path, relink=False)  # Relinking briefly removes the table, which may be the only copy.


def checkout_outputs(output_paths: list[str]) -> None:
    """Restore `output_paths`, and no other file, to the versions that dvc.lock records."""
    with _translate_dvc_errors("restore the outputs"), Repo() as repo:
        repo.checkout(output_paths, force=True)


class DvcCache:
    """The cache of the project that contains the working directory. It is thread-safe."""

    def __init__(self) -> None:
        with _translate_dvc_errors("open the project"):
            self._database = Repo().cache.local
        self._mutex = threading.Lock()

    def hash_path(self, root: Path, name: str, store: bool = False) -> HashRecord:
        """Hash the file or directory `name` as DVC would if `root` were the project.

        If `store` is true, the content is also added to the cache.
        """
        path, filesystem = (root / name).resolve(), self._database.fs
        ignore = DvcIgnoreFilter(filesystem, str(root.resolve())) if path.is_dir() else None
        with self._mutex:
            staging, meta, content = build(
                self._database, str(path), filesystem, "md5", dry_run=not store, ignore=ignore
            )
            if store and transfer(staging, self._database, {content.hash_info}, shallow=False).failed:
                raise ChurnlabError(
                    f"could not write {name} to DVC's cache. Check the free disk space.", code="cache-write-failed"
                )
        return HashRecord(name, content.oid, meta.size, meta.nfiles if path.is_dir() else None)

    def contains(self, record: HashRecord) -> bool:
        """Return whether every file of `record` is in the cache."""
        try:
            return all(cache_path.exists() for cache_path in self._locate_files(record).values())
        except FileNotFoundError, ObjectFormatError:  # A directory's listing is missing or corrupt.
            return False

    def restore(self, record: HashRecord, root: Path) -> None:
        """Copy the files of `record` from the cache to their paths under `root`."""
        for path, cache_path in self._locate_files(record).items():
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(cache_path, root / path)

    def _locate_files(self, record: HashRecord) -> dict[Path, Path]:
        """Map each file of `record` to its path in the cache."""
        hash_info = HashInfo("md5", record.md5)
        entries = Tree.load(self._database, hash_info) if hash_info.isdir else [((), None, hash_info)]
        return {
            Path(record.path, *parts): Path(self._database.oid_to_path(file_hash.value))
            for parts, _, file_hash in entries
        }
