"""Running stages outside the workspace, with memoisation: a stage runs at most once for each distinct set of inputs."""

import threading
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from churnlab.core import paths
from churnlab.core.exceptions import ChurnlabError
from churnlab.core.filesystem import write_bytes
from churnlab.core.text import format_list
from churnlab.experiments.dvc_adapter.cache import DvcCache
from churnlab.experiments.dvc_adapter.experiment_refs import Revision
from churnlab.experiments.dvc_adapter.lock import DvcLock, HashRecord, StageRun, get_hashes
from churnlab.experiments.pipeline import RawParams, Stage
from churnlab.experiments.results import SavedCrossValidation
from churnlab.experiments.worker_pool import StageWorkerPool
from churnlab.experiments.workspace_copy import WorkspaceSnapshot, copy_path, link_path, remove_path


@dataclass(frozen=True)
class PreviousRun:
    """Completed stages whose outputs can be reused."""

    stages: dict[str, StageRun]
    revision: Revision | None = None  # the source of outputs that are not in DVC's cache; None means the workspace

    @staticmethod
    def from_workspace() -> PreviousRun:
        """Return the workspace's stages, or only its download if dvc.lock records params that were never run."""
        stages = DvcLock.from_workspace(Path()).stages
        results = SavedCrossValidation.from_workspace(Path())
        if results and "evaluate" in stages and not results.matches_settings(stages["evaluate"].settings):
            stages = {name: stage for name, stage in stages.items() if name == "download"}
        return PreviousRun(stages)

    def copy_output(self, name: str, directory: Path) -> None:
        """Copy the output `name` into `directory`. Raise FileNotFoundError if this run does not have it."""
        if not self.revision:
            copy_path(Path(name), directory / name)
            return
        (content,) = self.revision.read_files(Path(name))
        if content is None:
            raise FileNotFoundError(name)
        write_bytes(directory / name, content)


@dataclass(frozen=True)
class StageResult:
    """The outputs of a stage and the directory that contains them, or its error message."""

    directory: Path
    outs: list[HashRecord]
    error: str | None = None


class StageRunner:
    """Runs stages from `snapshot`, reusing outputs from `previous_runs` and from its own runs. It is thread-safe."""

    def __init__(
        self, snapshot: WorkspaceSnapshot, pool: StageWorkerPool, cache: DvcCache, previous_runs: Sequence[PreviousRun]
    ) -> None:
        self._snapshot, self._pool, self._cache, self._previous_runs = snapshot, pool, cache, previous_runs
        self._results: dict[str, StageResult] = {}  # by cache key
        self._mutexes: dict[str, threading.Lock] = defaultdict(threading.Lock)  # by cache key
        self.executed_stages: list[str] = []  # those whose outputs could not be reused

    def run(self, stages: list[Stage], params: RawParams, directory: Path) -> DvcLock:
        """Produce the outputs of `stages` in `directory`, which must contain params.yaml and the input data.

        Return the lock that records them.
        """
        records, runs = dict(self._snapshot.records), {}
        for stage in stages:
            deps = [records.get(dep) or self._cache.hash_path(directory, dep) for dep in stage.resolve_deps(params)]
            request = StageRun(stage.cmd, deps, {paths.PARAMS.name: stage.resolve_params(params)}, outs=[])
            result = self._get_result(stage, request, directory)
            if result.error:
                raise ChurnlabError(f"{stage.name}: {result.error}", code="stage-failed")
            if result.directory != directory:
                for name in stage.outs:
                    link_path(result.directory / name, directory / name)
            records |= {out.path: out for out in result.outs}
            runs[stage.name] = replace(request, outs=result.outs)
        return DvcLock(runs)

    def _get_result(self, stage: Stage, request: StageRun, directory: Path) -> StageResult:
        key = request.cache_key
        with self._mutexes[key]:
            if key not in self._results:
                self._results[key] = self._reuse_outputs(stage, key, directory) or self._execute(
                    stage, request, directory
                )
            return self._results[key]

    def _reuse_outputs(self, stage: Stage, cache_key: str, directory: Path) -> StageResult | None:
        """Copy the outputs of a previous run with the same inputs, or return None if there is none.

        Outputs are verified after they are copied, because their source may change at any time.
        """
        for previous_run in self._previous_runs:
            stage_run = previous_run.stages.get(stage.name)
            if not stage_run or stage_run.cache_key != cache_key or sorted(get_hashes(stage_run.outs)) != stage.outs:
                continue
            if all(self._try_copy_output(out, previous_run, directory) for out in stage_run.outs):
                outs = self._store_outputs(stage, directory)
                if get_hashes(outs) == get_hashes(stage_run.outs):
                    return StageResult(directory, outs)
            for name in stage.outs:
                remove_path(directory / name)
        return None

    def _try_copy_output(self, out: HashRecord, previous_run: PreviousRun, directory: Path) -> bool:
        try:
            if self._cache.contains(out):
                self._cache.restore(out, directory)
            else:
                previous_run.copy_output(out.path, directory)
        except FileNotFoundError:
            return False
        return (directory / out.path).exists()

    def _execute(self, stage: Stage, request: StageRun, directory: Path) -> StageResult:
        self.executed_stages.append(stage.name)
        error = self._pool.run_script(stage.script, directory)
        if modified_inputs := self._snapshot.find_modified_inputs([dep.path for dep in request.deps]):
            error = f"{format_list(modified_inputs)} changed during the run. Run the command again."
        return StageResult(directory, [] if error else self._store_outputs(stage, directory), error)

    def _store_outputs(self, stage: Stage, directory: Path) -> list[HashRecord]:
        """Hash every output of `stage`, and add its cached outputs to DVC's cache."""
        return [self._cache.hash_path(directory, name, store=name in stage.cached_outs) for name in stage.outs]
