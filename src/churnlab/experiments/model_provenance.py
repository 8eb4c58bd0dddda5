"""Which project a model belongs to, and whether it is the one that the project's dvc.lock records."""

import os
from collections.abc import Mapping
from pathlib import Path

from churnlab.core import paths
from churnlab.core.config import DataParams, flatten_params, parse_yaml
from churnlab.core.exceptions import ChurnlabError
from churnlab.core.text import format_list
from churnlab.evaluation.backtest import ReportedMetrics
from churnlab.experiments.dvc_adapter.lock import DvcLock
from churnlab.experiments.results import (
    SavedCrossValidation,
    SavedMetrics,
    compute_model_name,
    get_table_hash,
    read_source_metadata,
)
from churnlab.project.params_file import find_project_root
from churnlab.screening.as_of_date import parse_day


def find_model_project(model_path: Path) -> Path | None:
    """Return the project whose model this is. With `cache.type symlink`, the file itself lies in DVC's cache."""
    for directory in (*_make_absolute(model_path).parents, *model_path.resolve().parents):
        project_model = directory / paths.MODEL
        if (directory / paths.PARAMS).is_file() and project_model.is_file() and project_model.samefile(model_path):
            return directory
    return None


def check_model_is_current(root: Path) -> str | None:
    """Raise an error if dvc.lock does not record the project's model. Return a warning if that model is stale."""
    lock = DvcLock.from_workspace(root)
    if (root / paths.PIPELINE).exists():  # Without it, the stages were run manually and nothing is recorded.
        _check_is_recorded(root, lock, paths.MODEL)
        _check_is_recorded(root, lock, paths.DECISION)
    if changes := _list_changes(root, lock):
        return f"the model is stale: {format_list(changes)} changed since it was trained. Run `dvc repro`."
    if lock.stages and not lock.is_complete:
        return "the model or its threshold is stale: the last run stopped before evaluate. Run `dvc repro`."
    return None


def list_training_tables(model_path: Path, output_path: Path) -> list[Path]:
    """List the training tables of the projects around the model, the output and the working directory."""
    roots = {find_project_root(_make_absolute(path)) for path in (Path(), model_path, output_path)}
    return [path for root in {find_model_project(model_path), *roots} if root for path in _list_project_tables(root)]


def get_stated_as_of(data: DataParams) -> str | None:
    """Return the date that the project's table describes, if its params state one."""
    return data.as_of if parse_day(data.as_of) else None


def read_claims(root: Path, name: str | None) -> ReportedMetrics | None:
    """Return the test metrics of the model called `name`. An older model's are in the commit that holds it."""
    if name == compute_model_name(root / paths.MODEL):
        metrics = SavedMetrics.read(root) if (root / paths.METRICS).exists() else None
    else:
        metrics = SavedMetrics.find_by_model_name(name, root) if name else None
    return ReportedMetrics(metrics.test.roc_auc, metrics.test.log_loss) if metrics else None


def _make_absolute(path: Path) -> Path:
    """Unlike `resolve`, this does not follow symbolic links."""
    return Path(os.path.normpath(path.absolute()))


def _check_is_recorded(root: Path, lock: DvcLock, output: Path) -> None:
    """`git checkout` changes dvc.lock, but leaves another commit's models/ in place."""
    record, path = lock.get_output(output), root / output
    if path.exists() and not record:
        raise ChurnlabError(
            f"dvc.lock does not record {output}, so it may be another commit's. Run `dvc repro`.",
            code="model-not-in-lock",
        )
    if record and not (path.exists() and record.matches_content(path.read_bytes())):
        raise ChurnlabError(
            f"{output} is not the one that dvc.lock records, as happens after `git checkout`. "
            f"Run `dvc checkout {paths.MODEL} {paths.DECISION}`, or else `dvc repro`.",
            code="model-differs-from-lock",
        )


def _list_changes(root: Path, lock: DvcLock) -> list[str]:
    if not lock.stages:
        return []
    settings = flatten_params(parse_yaml((root / paths.PARAMS).read_bytes(), paths.PARAMS.name))
    settings.pop("campaign.holdout_seed", None)  # scoring reads it from params.yaml
    changed = [key for key, value in lock.settings.items() if settings.get(key, value) != value]
    results = SavedCrossValidation.from_workspace(root)
    if results and get_table_hash(root) not in (None, results.data):
        changed.append("the training table")
    return changed


def _list_project_tables(root: Path) -> list[Path]:
    """List the table that params.yaml names, and the one last read. The project need not be a valid one."""
    values = parse_yaml((root / paths.PARAMS).read_bytes(), str(root / paths.PARAMS))
    configured_file = flatten_params(values).get("data.file") if isinstance(values, Mapping) else None
    source = read_source_metadata(root)
    return [root / str(name) for name in (configured_file, source and source.path) if name]
