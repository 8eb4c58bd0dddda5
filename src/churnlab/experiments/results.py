"""Reading the results that the stages record, from the workspace or from a git revision."""

import csv
import hashlib
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from churnlab.core import paths
from churnlab.core.config import DataParams, Settings, format_setting
from churnlab.core.exceptions import ChurnlabError
from churnlab.core.filesystem import get_type_adapter
from churnlab.core.source_metadata import SourceMetadata
from churnlab.data.timeline import Timeline
from churnlab.evaluation import run_records
from churnlab.experiments.dvc_adapter import experiment_refs
from churnlab.experiments.dvc_adapter.experiment_refs import Revision
from churnlab.experiments.dvc_adapter.lock import DvcLock
from churnlab.io.source import compute_sha256

MODEL_NAME_PREFIX = "m-"  # Without a prefix, a spreadsheet might parse the name as a number.
MODEL_HASH_LENGTH = 8  # hexadecimal digits; a convention, like an abbreviated git hash


@dataclass(frozen=True)
class SavedCrossValidation(run_records.CrossValidation):
    """The content of reports/cross_validation.json, with the methods that commands need."""

    @staticmethod
    def from_workspace(root: Path) -> SavedCrossValidation | None:
        """Read the file of the project in `root`, or return None if it does not exist."""
        return _read_json(SavedCrossValidation, root / paths.CROSS_VALIDATION)

    def matches_settings(self, settings: Settings) -> bool:
        """Return whether these results were computed with `settings`.

        `dvc exp save` and `dvc commit` write the current params into dvc.lock whether or not they were run.
        """
        return all(format_setting(settings.get(key, value)) == value for key, value in self.params.items())


@dataclass(frozen=True)
class SavedMetrics(run_records.Metrics):
    """The content of reports/metrics.json, with the methods that commands need."""

    @staticmethod
    def read(root: Path) -> SavedMetrics:
        """Read the file of the project in `root`."""
        return _parse_json(SavedMetrics, (root / paths.METRICS).read_bytes(), str(paths.METRICS))

    @staticmethod
    def find_by_model_name(name: str, root: Path) -> SavedMetrics | None:
        """Return the metrics of a commit or experiment that contains the model `name`, or None if none does."""
        with chdir(root):
            for revision in experiment_refs.search_history(paths.LOCK, name.removeprefix(MODEL_NAME_PREFIX)):
                results = RevisionResults.from_revision(revision)
                record = results and results.lock.get_output(paths.MODEL)
                if results and record and _format_model_name(record.md5) == name:
                    return results.metrics
        return None


@dataclass(frozen=True)
class RevisionResults:
    """A revision's results, verified to come from its params and model."""

    lock: DvcLock
    cross_validation: SavedCrossValidation
    metrics: SavedMetrics

    @staticmethod
    def from_revision(revision: Revision) -> RevisionResults | None:
        """Return the results of `revision`, or None if they are missing or stale."""
        lock_content, cv_content, metrics_content = revision.read_files(
            paths.LOCK, paths.CROSS_VALIDATION, paths.METRICS
        )
        lock = DvcLock.from_revision(revision.name, lock_content)
        if cv_content is None or metrics_content is None:
            return None
        cross_validation = _parse_json(SavedCrossValidation, cv_content, f"{paths.CROSS_VALIDATION} in {revision.name}")
        metrics = _parse_json(SavedMetrics, metrics_content, f"{paths.METRICS} in {revision.name}")
        record = lock.get_output(paths.CROSS_VALIDATION)
        if (
            lock.is_complete
            and record
            and record.matches_content(cv_content)
            and cross_validation.matches_settings(lock.settings)
        ):
            return RevisionResults(lock, cross_validation, metrics)
        return None


@dataclass(frozen=True)
class _SavedSplit:
    rows: int
    churners: int
    customers: int


@dataclass(frozen=True)
class _SavedHistory:
    timeline: Timeline


@dataclass(frozen=True)
class _SavedImportance:
    feature: str
    overlaps: list[str]


@dataclass(frozen=True)
class _SavedExplanation:
    importance: list[_SavedImportance]


@dataclass(frozen=True)
class _SavedFindings:
    """The keys of findings.json that have the same format in every release that writes them."""

    split: _SavedSplit
    history: _SavedHistory | None = None
    story: _SavedExplanation | None = None


def read_run_summary(revision: Revision) -> run_records.RunSummary | None:
    """Return the main findings of `revision`, or None if it has no findings or no metrics."""
    findings_content, metrics_content, *tables = revision.read_files(
        paths.FINDINGS, paths.METRICS, paths.IMPORTANCE, paths.SEGMENTS
    )
    if findings_content is None or metrics_content is None:
        return None
    findings = _parse_json(_SavedFindings, findings_content, f"{paths.FINDINGS} in {revision.name}")
    importance, segments = (list(csv.DictReader((table or b"").decode().splitlines())) for table in tables)
    split, timeline = findings.split, findings.history.timeline if findings.history else None
    overlaps = {entry.feature: entry.overlaps for entry in findings.story.importance} if findings.story else {}
    return run_records.RunSummary(
        customer_count=timeline.active if timeline else split.customers,
        churn_rate=timeline.churn_rate if timeline else split.churners / split.rows,
        horizon=timeline.horizon if timeline else None,
        drivers={
            row["feature"]: [row["feature"], *overlaps.get(row["feature"], [])]
            for row in importance
            if row.get("helps") != "False"
        },
        segments={row["segment"]: float(row["churn_rate"]) for row in segments},
        metrics=_parse_json(SavedMetrics, metrics_content, f"{paths.METRICS} in {revision.name}"),
    )


def compute_model_name(path: Path) -> str:
    """Return the name of the model file `path`, which abbreviates the MD5 hash that dvc.lock records for it."""
    return _format_model_name(hashlib.md5(path.read_bytes(), usedforsecurity=False).hexdigest())


def _format_model_name(md5: str) -> str:
    return MODEL_NAME_PREFIX + md5[:MODEL_HASH_LENGTH]


def read_source_metadata(root: Path) -> SourceMetadata | None:
    """Return the metadata that the download stage last wrote in `root`, or None if it has not run."""
    return _read_json(SourceMetadata, root / paths.SOURCE)


def get_table_path(root: Path, data: DataParams) -> Path:
    """Return the path of the project's table: the last download if `data` has a URL or a query, else `data.file`."""
    source = read_source_metadata(root)
    return root / (source.path if source and data.is_fetched else data.file)


def get_table_hash(root: Path) -> str | None:
    """Return the current SHA-256 of the table that the project last read, or None if it has read none.

    The table is hashed again only if it was modified after its hash was recorded.
    """
    source = read_source_metadata(root)
    if not source:
        return None
    table = root / source.path
    is_modified = table.exists() and get_change_time(table) >= (root / paths.SOURCE).stat().st_mtime_ns
    return compute_sha256(table) if is_modified else source.sha256


def get_change_time(path: Path) -> int:
    """Return the latest mtime or ctime, in nanoseconds, of a file or of anything in a directory.

    Both a symbolic link and its target count, so that redirecting a link is a change.
    """
    members = [member for member in (path, *path.rglob("*")) if member.exists()]
    statuses = [status for member in members for status in (member.stat(), member.lstat())]
    return max((max(status.st_mtime_ns, status.st_ctime_ns) for status in statuses), default=0)


def _read_json[T](record_type: type[T], path: Path) -> T | None:
    return _parse_json(record_type, path.read_bytes(), str(path)) if path.exists() else None


def _parse_json[T](record_type: type[T], content: bytes, file_name: str) -> T:
    try:
        return get_type_adapter(record_type).validate_json(content)
    except ValidationError:
        raise ChurnlabError(f"{file_name} is corrupt. Run `dvc repro` to regenerate it.", code="damaged-file") from None
