"""An immutable copy of the code and data, so that concurrent edits to the workspace cannot mislabel a result."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from churnlab.core import paths
from churnlab.core.exceptions import ChurnlabError
from churnlab.experiments.dvc_adapter.cache import DVC_TEMPORARY_DIRECTORY, DVCIGNORE, DvcCache
from churnlab.experiments.dvc_adapter.lock import HashRecord, get_dvc_file_path, update_dvc_file
from churnlab.experiments.pipeline import RawParams, Stage
from churnlab.experiments.results import get_change_time

SOURCE_DIRECTORY = Path("src")


@contextmanager
def lock_temporary_directory(command: str) -> Iterator[Path]:
    """Yield an empty temporary directory, while holding a lock that excludes other runs of `command`."""
    parent = (DVC_TEMPORARY_DIRECTORY / command).absolute()
    parent.parent.mkdir(parents=True, exist_ok=True)
    try:
        file_lock = FileLock(parent.with_suffix(".lock")).acquire(timeout=0)
    except Timeout:
        raise ChurnlabError(
            f"another `churnlab {command}` is running in this project. Wait for it to finish, or stop it.",
            code="project-locked",
        ) from None
    with file_lock:
        shutil.rmtree(parent, ignore_errors=True)  # A killed run may have left files.
        parent.mkdir(exist_ok=True)
        try:
            yield Path(tempfile.mkdtemp(dir=parent))  # The name is new, as a killed run's workers may still be alive.
        finally:
            shutil.rmtree(parent, ignore_errors=True)


class WorkspaceSnapshot:
    """A copy of the external inputs of `stages` (the deps that none of them produces), for all of `param_sets`.

    Inputs are copied, because a link would reflect later edits, and it is the copy that is hashed. A stage reads an
    absolute path in place, so such an input cannot be copied; `find_modified_inputs` detects changes to it instead.

    Attributes
    ----------
    root
        The directory, inside `temporary_directory`, that corresponds to the project's root.
    source_directory
        The copy of src/.
    records
        The hash of each input, by path.
    """

    def __init__(
        self, temporary_directory: Path, stages: list[Stage], param_sets: list[RawParams], cache: DvcCache
    ) -> None:
        self._temporary_directory, self._stages = temporary_directory, stages
        names = sorted({name for params in param_sets for name in self._list_input_paths(params)})
        self._absolute_change_times = {name: get_change_time(Path(name)) for name in names if Path(name).is_absolute()}
        # Each root is nested deeply enough that an input such as ../exports/customers.csv stays in its own tree.
        self._depth = max(Path(os.path.normpath(name)).parts.count("..") for name in names)
        self.root = self._create_root("snapshot")
        self.source_directory = self.root / SOURCE_DIRECTORY

        for path in (SOURCE_DIRECTORY, paths.PIPELINE, DVCIGNORE):
            if path.exists():
                copy_path(path, self.root / path)
        for name in filter(self._is_relative_data, names):
            copy_path(Path(name), self.root / name)
        dvc_files = {name: get_dvc_file_path(name).read_bytes() for name in names if _has_dvc_file(name)}
        self.records = {name: cache.hash_path(self.root, name, store=name in dvc_files) for name in names}
        self._dvc_files = {name: update_dvc_file(content, self.records[name]) for name, content in dvc_files.items()}

    def get_input_records(self, params: RawParams) -> list[HashRecord]:
        """Return the hashes of the inputs of a run with `params`."""
        return [self.records[name] for name in self._list_input_paths(params)]

    def get_dvc_files(self, params: RawParams) -> dict[str, bytes]:
        """Return the .dvc files, by path, of the inputs of a run with `params`, with the hashes of the copies."""
        names = [name for name in self._list_input_paths(params) if name in self._dvc_files]
        return {Path(os.path.relpath(get_dvc_file_path(name))).as_posix(): self._dvc_files[name] for name in names}

    def find_modified_inputs(self, names: list[str]) -> list[str]:
        """Return the absolute paths among `names` that have changed since they were hashed."""
        change_times = self._absolute_change_times
        return [name for name in names if name in change_times and get_change_time(Path(name)) != change_times[name]]

    def create_run_directory(self, label: str, params: RawParams) -> Path:
        """Return a new working directory with the input data of a run with `params`. `label` must be unique."""
        directory = self._create_root(label)
        for name in filter(self._is_relative_data, self._list_input_paths(params)):
            link_path(self.root / name, directory / name)
        return directory

    def _list_input_paths(self, params: RawParams) -> list[str]:
        outputs = {Path(name) for stage in self._stages for name in stage.outs}
        deps = {dep for stage in self._stages for dep in stage.resolve_deps(params)}
        return sorted(dep for dep in deps if outputs.isdisjoint([Path(dep), *Path(dep).parents]))

    def _is_relative_data(self, name: str) -> bool:
        """Return whether a stage resolves the input `name` against its working directory."""
        return name not in self._absolute_change_times and not Path(name).is_relative_to(SOURCE_DIRECTORY)

    def _create_root(self, label: str) -> Path:
        directory = self._temporary_directory.joinpath(label, *["project"] * self._depth)
        directory.mkdir(parents=True)
        return directory


def _has_dvc_file(name: str) -> bool:
    path = get_dvc_file_path(name)
    return path.exists() and path.resolve().is_relative_to(Path.cwd())


def copy_path(source: Path, target: Path) -> None:
    """Copy a file or directory. Symbolic links are followed, so the copy shares nothing with `source`."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        for member in source.iterdir():
            copy_path(member, target / member.name)
    else:
        status = source.stat()
        shutil.copyfile(source, target)
        os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))  # A new mtime would invalidate cached bytecode.


def link_path(source: Path, target: Path) -> None:
    """Hard-link a file or a directory's files. Use only within the temporary directory, where files are immutable."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        for member in source.iterdir():
            link_path(member, target / member.name)
        return
    try:
        target.hardlink_to(source)
    except OSError:  # Not every file system supports hard links.
        shutil.copyfile(source, target)


def remove_path(path: Path) -> None:
    """Remove a file, symbolic link or directory, if it exists."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
