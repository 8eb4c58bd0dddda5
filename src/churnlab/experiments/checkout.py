"""Applying an experiment's params to the workspace, while keeping the workspace's table and code."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from churnlab.core import paths
from churnlab.core.config import DataParams, Settings, flatten_params, get_default_settings, parse_yaml, validate_params
from churnlab.core.exceptions import ChurnlabError
from churnlab.core.filesystem import write_bytes, write_text
from churnlab.experiments.dvc_adapter import experiment_refs
from churnlab.experiments.dvc_adapter.cache import DvcCache, checkout_outputs
from churnlab.experiments.dvc_adapter.experiment_refs import HEAD, Revision
from churnlab.experiments.dvc_adapter.lock import EMPTY_LOCK, DvcLock
from churnlab.experiments.pipeline import Stage, load_builtin_stages
from churnlab.experiments.results import RevisionResults, SavedMetrics, get_table_hash, read_source_metadata
from churnlab.experiments.runner import PreviousRun, StageRunner
from churnlab.experiments.worker_pool import StageWorkerPool
from churnlab.experiments.workspace_copy import WorkspaceSnapshot, copy_path, lock_temporary_directory, remove_path
from churnlab.io.source import check_source, compute_sha256
from churnlab.project.params_file import apply_settings, read_params_text

TABLE_KEY_PREFIXES = "data.", "history.start", "history.events"  # params that describe a particular table
DOWNLOAD_KEYS = ["data.url", "data.query", "data.sha256"]  # never applied: another download would replace the table
STAGE_NAMES = [*paths.MODEL_STAGES, "report"]


@dataclass(frozen=True)
class ParamChanges:
    """The differences between an experiment's params and the workspace's, by dotted key."""

    previous: Settings  # all of the workspace's params, before the checkout
    committed: Settings  # all of HEAD's params
    applied: Settings  # the experiment's values that replace the workspace's
    ignored: Settings  # the experiment's values that differ, but do not replace the workspace's


@dataclass(frozen=True)
class CheckoutResult:
    """What `apply_experiment` changed and ran."""

    changes: ParamChanges
    has_different_table: bool  # whether the experiment was trained on a table other than the workspace's
    reused_stages: list[str]
    executed_stages: list[str]
    metrics: SavedMetrics


def apply_experiment(name: str) -> CheckoutResult:
    """Apply the params of the experiment or git revision `name`, and bring the outputs up to date.

    The stages run in a temporary directory, so the workspace changes only after all of them have succeeded.
    """
    old_text = read_params_text()
    old_params = parse_yaml(old_text, paths.PARAMS.name)
    data = validate_params(old_params).data
    previous_runs = [PreviousRun.from_workspace()]
    revision = experiment_refs.resolve_revision(name)
    results = RevisionResults.from_revision(revision)
    if results:
        # Reusing the experiment's download would restore an older table.
        reusable_stages = {stage: run for stage, run in results.lock.stages.items() if stage != "download"}
        previous_runs.append(PreviousRun(reusable_stages, revision))

    experiment_table_hash = results.cross_validation.data if results else None
    is_same_table = experiment_table_hash is not None and experiment_table_hash == _hash_configured_table(data)
    changes = _compute_param_changes(revision, flatten_params(old_params), is_same_table)
    new_text = apply_settings(old_text, changes.applied) if changes.applied else old_text
    executed_stages = _reproduce(old_text, new_text, previous_runs)
    return CheckoutResult(
        changes,
        has_different_table=experiment_table_hash not in (None, get_table_hash(Path())),
        reused_stages=[stage for stage in STAGE_NAMES if stage not in executed_stages],
        executed_stages=executed_stages,
        metrics=SavedMetrics.read(Path()),
    )


def _compute_param_changes(revision: Revision, current: Settings, is_same_table: bool) -> ParamChanges:
    """Decide which of the params of `revision` replace the workspace's `current` ones.

    Some keys describe a table, and a newer export may have a different name, format or columns. Such a key is
    applied only if the experiment itself changed it, or if it says how to read the identical table. A key that the
    experiment lacks, as one from an older release may, has its default value.
    """
    defaults = get_default_settings()
    target = {key: defaults[key] for key in current} | _read_settings(revision)
    baseline = defaults | _try_read_settings(revision.baseline)

    def should_apply(key: str) -> bool:
        if key == "data.where" or not key.startswith(TABLE_KEY_PREFIXES):
            return True
        if key in DOWNLOAD_KEYS:
            return False
        is_changed_by_experiment = current.get(key) == baseline[key]
        return is_changed_by_experiment or (is_same_table and key != "data.file")

    # Compare by repr, because 1 and 1.0 are equal in Python but not in a stage's cache key.
    changed_keys = [key for key, value in target.items() if key not in current or repr(current[key]) != repr(value)]
    applied = {key: target[key] for key in changed_keys if should_apply(key)}
    ignored = {key: target[key] for key in changed_keys if key not in applied}
    return ParamChanges(current, _try_read_settings(HEAD), applied, ignored)


def _read_settings(revision: Revision) -> Settings:
    (content,) = revision.read_files(paths.PARAMS)
    if content is None:
        raise ChurnlabError(
            f"{revision.name} has no params.yaml. Specify another experiment or revision.",
            code="revision-without-params",
        )
    try:
        params = parse_yaml(content, paths.PARAMS.name)
        validate_params(params)
    except ChurnlabError as error:
        raise ChurnlabError(
            f"the params of {revision.name} are invalid: {error}", code="invalid-revision-params"
        ) from None
    return flatten_params(params)


def _try_read_settings(revision: Revision) -> Settings:
    try:
        return _read_settings(revision)
    except ChurnlabError:
        return {}


def _hash_configured_table(data: DataParams) -> str | None:
    if data.is_fetched:
        return get_table_hash(Path())
    return compute_sha256(Path(data.file)) if Path(data.file).exists() else None


def _reproduce(old_text: str, new_text: str, previous_runs: list[PreviousRun]) -> list[str]:
    """Change params.yaml from `old_text` to `new_text` and update the outputs. Return the stages that were executed."""
    params, cache = parse_yaml(new_text, paths.PARAMS.name), DvcCache()
    stages = load_builtin_stages(STAGE_NAMES)
    data = validate_params(params).data
    check_source(data)
    _check_download_is_cached(data, cache)
    with lock_temporary_directory("keep") as temporary_directory:
        snapshot = WorkspaceSnapshot(temporary_directory, stages, [params], cache)
        run_directory = snapshot.create_run_directory("run", params)
        write_text(run_directory / paths.PARAMS, new_text)
        with closing(StageWorkerPool(snapshot.source_directory, worker_count=1)) as pool:
            runner = StageRunner(snapshot, pool, cache, previous_runs)
            try:
                lock = runner.run(stages, params, run_directory)
            except ChurnlabError as error:
                raise ChurnlabError(
                    f"nothing was changed, because the run failed in {error}", code="stage-failed"
                ) from None
        if read_params_text() != old_text:
            raise ChurnlabError(
                "nothing was changed, because params.yaml was edited during the run. Run the command again.",
                code="params-changed",
            )
        if new_text != old_text:
            write_text(paths.PARAMS, new_text)
        _install_outputs(run_directory, stages, lock, snapshot.get_dvc_files(params))
    return runner.executed_stages


def _check_download_is_cached(data: DataParams, cache: DvcCache) -> None:
    """Refuse a downloaded table that was replaced manually: it is a stage output, so it would be overwritten."""
    source = read_source_metadata(Path()) if data.is_fetched else None
    if not source or not Path(source.path).is_relative_to(paths.RAW) or get_table_hash(Path()) == source.sha256:
        return
    if not cache.contains(cache.hash_path(Path(), source.path)):
        raise ChurnlabError(
            f"{source.path} was modified after it was downloaded. Move it into data/, set data.file to it, "
            "and clear data.url and data.query.",
            code="fetched-data-changed",
        )


def _install_outputs(run_directory: Path, stages: list[Stage], lock: DvcLock, dvc_files: dict[str, bytes]) -> None:
    for name, content in dvc_files.items():
        write_bytes(Path(name), content)
    for stage in stages:
        for name in stage.git_outs:
            remove_path(Path(name))
            copy_path(run_directory / name, Path(name))
    write_bytes(paths.LOCK, lock.serialize(paths.LOCK.read_bytes() if paths.LOCK.exists() else EMPTY_LOCK))
    checkout_outputs([name for stage in stages for name in stage.cached_outs])
