"""Creating a project for a customer table."""

import os
import re
import shutil
import tempfile
from collections.abc import Callable, Sequence
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path

from churnlab.core import git, paths
from churnlab.core.config import DataParams, Settings
from churnlab.core.exceptions import ChurnlabError
from churnlab.core.filesystem import write_bytes
from churnlab.core.terminal import DownloadDisplay, print_warning
from churnlab.core.text import format_list
from churnlab.io.source import SAMPLE_PATH, compute_sha256, fetch_source
from churnlab.project import gitignore, repository, template
from churnlab.project.data_inspection import infer_settings, render_params
from churnlab.project.journal import JOURNAL_FILE, InitJournal

OUTPUT_PATHS = [paths.LOCK, paths.REPORTS, paths.MODEL.parent, paths.RAW, paths.TABLE, paths.SPLIT, paths.FOLD_RESULTS]
RESERVED_DATA_NAMES = {
    path.name for path in (SAMPLE_PATH, paths.EVENTS, *OUTPUT_PATHS) if path.parent == SAMPLE_PATH.parent
}

type TrackFile = Callable[[str], None]  # runs `dvc add` on a path, relative to the working directory

README = """\
# Who is leaving, and why

A churnlab project. Its settings are in `params.yaml` and its code is in `src/`.

```sh
dvc repro                                # train, then open reports/report.html
churnlab score current.csv -o calls.csv  # each customer's risk, with reasons
churnlab review calls.csv later.csv      # later on: did they come true?
churnlab sweep train.C=0.01,0.1,1        # try other settings
churnlab compare                         # and rank them
```

Without churnlab installed, `make run` sets up the pinned versions in `.venv` and runs the pipeline. It needs
Python 3.14, or a later one and a C compiler.
Customer rows stay out of git: share them through a DVC remote, with `dvc push` and `dvc pull`.
"""


@dataclass(frozen=True)
class CreatedProject:
    """Where a new project's table and commit are."""

    table_path: str | None  # relative to the project; None if the table comes from a URL or a query
    enclosing_repository: Path | None  # None if the project is the root of its git repository


def create_project(
    directory: Path, data: str | None, settings: Settings, logs: Sequence[Path] = (), *, track: TrackFile
) -> CreatedProject:
    """Create and commit a project in `directory`, and print a summary of its data.

    Nothing is written until the table has been read without an error. If interrupted after that, the same call resumes.

    Parameters
    ----------
    data
        The path or URL of the table, or None if `settings` contains data.query.
    settings
        Values for params.yaml, by dotted key.
    logs
        Event logs to copy into the project.
    track
        Adds a file to DVC. It is injected because the DVC adapter is in a higher layer.
    """
    git.require_git()
    if directory.is_file():
        raise ChurnlabError(f"{directory} is a file; expected a new or empty directory.", code="not-a-directory")
    root = directory.resolve()
    table = Path(data).expanduser().resolve() if data and "://" not in data else None
    table_path = _choose_table_path(table, root) if table else None
    logs = [log.expanduser().resolve() for log in logs]
    log_paths = [(paths.EVENTS / _sanitize_file_name(log)).as_posix() for log in logs]
    settings = settings | ({"data.file": table_path} if table_path else {"data.url": data})
    settings |= {"history.events": log_paths}
    inputs = dict(zip(log_paths, logs, strict=True))  # each source file, by its path in the project
    if table and table_path:
        inputs[table_path] = table

    previous_journal = InitJournal.load(root)
    journal = previous_journal or InitJournal(makes_repository=repository.needs_new_repository(root))
    if not previous_journal:  # Fail before reading the table, which can be slow.
        _check_no_conflicts(directory, _build_initial_files(settings), inputs, journal, is_first_attempt=True)
    with tempfile.TemporaryDirectory() as temporary_directory:
        download_path = Path(temporary_directory, "download")
        if not table:
            fetch_source(download_path, DataParams(url=data, query=settings.get("data.query")), DownloadDisplay())
        settings = infer_settings(table or download_path, logs, settings, Path(temporary_directory))
    files = _build_initial_files(settings)
    _check_no_conflicts(directory, files, inputs, journal, is_first_attempt=not previous_journal)

    journal.record_attempt(root, files, list(inputs))
    _write_files(root, files, journal)
    for name, source in inputs.items():
        if not (root / name).exists():
            _copy_atomically(source, root / name)
    try:
        _commit_project(root, list(files), list(inputs), journal.makes_repository, track)
    except ChurnlabError as error:
        raise ChurnlabError(
            f"{error}\nFix that error, then run the same `churnlab init` again to resume.", code="init-commit-failed"
        ) from None
    (root / JOURNAL_FILE).unlink()

    repository_root = git.find_repository(root)
    return CreatedProject(table_path, enclosing_repository=None if repository_root == root else repository_root)


def _sanitize_file_name(path: Path) -> str:
    return re.sub(r"[^\w.-]+", "_", path.name)


def _choose_table_path(table: Path, root: Path) -> str:
    """Return the table's project-relative path: its current one if it is inside `root`, or else one in data/."""
    if root.is_relative_to(table):
        raise ChurnlabError(
            f"the project cannot be inside its data directory, {table}. Choose another directory.",
            code="project-inside-data",
        )
    if table.is_relative_to(root):
        return table.relative_to(root).as_posix()
    name = _sanitize_file_name(table)
    return f"data/my_{name}" if name.lower() in RESERVED_DATA_NAMES else f"data/{name}"


def _build_initial_files(settings: Settings) -> dict[str, bytes]:
    params_text = render_params(settings)
    code_files = template.read_code_files()
    return {
        **{name: template.read_file(name) for name in template.CONFIG_FILES},
        **code_files,
        template.MANIFEST_FILE: template.CodeManifest.from_files(code_files).to_bytes(),
        SAMPLE_PATH.as_posix(): template.load_sample(),
        paths.PARAMS.name: params_text.encode(),
        "README.md": README.encode(),
    }


def _check_no_conflicts(
    directory: Path, files: dict[str, bytes], inputs: dict[str, Path], journal: InitJournal, is_first_attempt: bool
) -> None:
    root = directory.resolve()
    conflicts = _find_file_conflicts(root, files, journal)
    for name, source in inputs.items():
        conflicts += _find_input_conflicts(root, source, name, journal)
    if is_first_attempt:
        conflicts += [path.as_posix() for path in OUTPUT_PATHS if os.path.lexists(root / path)]
    if conflicts:
        raise ChurnlabError(
            f"{directory} already contains {format_list(conflicts, 5)}, which init will not overwrite. "
            "Specify a new directory.",
            code="directory-not-empty",
        )


def _find_file_conflicts(root: Path, files: dict[str, bytes], journal: InitJournal) -> list[str]:
    """Return those of `files` that exist and that no earlier attempt wrote.

    A file that was edited after an earlier attempt conflicts only if this attempt would write different content.
    """
    conflicts = []
    for name, content in files.items():
        path = root / name
        is_journaled = path.is_file() and (journal.contains(name, content) or journal.contains(name, path.read_bytes()))
        if os.path.lexists(path) and not is_journaled:
            conflicts.append(name)
    return conflicts


def _find_input_conflicts(root: Path, source: Path, name: str, journal: InitJournal) -> list[str]:
    """Return the existing files that copying `source` to `name` and tracking it with DVC would overwrite."""
    target, dvc_file = root / name, f"{name}.dvc"
    is_journaled = name in journal.tables
    conflicts = []
    if (
        os.path.lexists(target)
        and target.resolve() != source
        and not (is_journaled and compute_sha256(target) == compute_sha256(source))
    ):
        conflicts.append(name)
    if os.path.lexists(root / dvc_file) and not is_journaled:
        conflicts.append(dvc_file)
    return conflicts


def _write_files(root: Path, files: dict[str, bytes], journal: InitJournal) -> None:
    for name, content in files.items():
        path = root / name
        if not path.exists() or journal.contains(name, path.read_bytes()):
            write_bytes(path, content)
        elif name == gitignore.GITIGNORE:  # DVC appends to it, and it must contain churnlab's rules after any edit.
            write_bytes(path, gitignore.merge_rules(path.read_bytes()))
        else:
            print_warning(f"{name} was edited after init was interrupted, so it is not overwritten.")


def _copy_atomically(source: Path, target: Path) -> None:
    partial_path = target.with_name(f"{target.name}.partial")
    if source.is_dir():
        shutil.rmtree(partial_path, ignore_errors=True)
        shutil.copytree(source, partial_path)
    else:
        shutil.copyfile(source, partial_path)
    partial_path.rename(target)


def _commit_project(
    root: Path, file_names: list[str], input_names: list[str], creates_repository: bool, track: TrackFile
) -> None:
    """Track the inputs with DVC and commit. Files are listed by name, as `root` may contain other customer data."""
    if creates_repository:
        repository.remove_stale_locks(root)
        repository.init_repository(root)
    dvc_files = [dvc_file for name in input_names for dvc_file in _track_input(root, name, track)]
    repository.commit_files(root, [*file_names, *dvc_files], "Start a churnlab project")


def _track_input(root: Path, name: str, track: TrackFile) -> list[str]:
    """Add `name` to DVC, and return the files that DVC wrote for git to track."""
    dvc_file, ignore_file = f"{name}.dvc", Path(name).with_name(gitignore.GITIGNORE).as_posix()
    (root / dvc_file).unlink(missing_ok=True)  # An earlier attempt may have left it truncated.
    with chdir(root):
        track(name)
    return [path for path in (dvc_file, ignore_file) if (root / path).exists()]
