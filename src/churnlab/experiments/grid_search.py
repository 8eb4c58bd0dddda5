"""Grid search: running every point from one workspace snapshot, and saving each as a DVC experiment."""

import hashlib
import json
from collections.abc import Container
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import closing
from pathlib import Path

from tqdm import tqdm

from churnlab.core import paths
from churnlab.core.config import validate_params
from churnlab.core.exceptions import ChurnlabError
from churnlab.core.filesystem import write_text
from churnlab.core.terminal import print_message
from churnlab.core.text import pluralize, sanitize_text
from churnlab.data.backends import get_thread_count
from churnlab.experiments.dvc_adapter import experiment_refs
from churnlab.experiments.dvc_adapter.cache import DvcCache
from churnlab.experiments.dvc_adapter.experiment_refs import ExperimentWriter, Revision
from churnlab.experiments.dvc_adapter.lock import DvcLock, get_hashes
from churnlab.experiments.grid import GridPoint, build_grid
from churnlab.experiments.pipeline import load_builtin_stages, load_stages
from churnlab.experiments.results import SavedMetrics
from churnlab.experiments.runner import PreviousRun, StageRunner
from churnlab.experiments.worker_pool import StageWorkerPool
from churnlab.experiments.workspace_copy import SOURCE_DIRECTORY, WorkspaceSnapshot, lock_temporary_directory
from churnlab.project.params_file import apply_settings, read_params_text

# `dvc exp apply` keeps any file that an experiment lacks, so another run's report must be overwritten.
REPORT_PLACEHOLDER = b"This experiment's report is not rendered yet. Run `dvc repro`.\n"
ALWAYS_SAVED_PATHS = [SOURCE_DIRECTORY.name, paths.PIPELINE.name, "constraints.txt"]  # even if git does not track them


def run_grid_search(arguments: list[str], job_count: int | None) -> None:
    """Run and save every point of a grid, printing each result as it completes.

    `arguments` have the form SECTION.KEY=V1,V2,... `job_count` is the number of points to run concurrently; None
    means one for each core. A failed point does not stop the others, and raises ChurnlabError at the end.
    """
    params_text = read_params_text()
    grid = build_grid(arguments, params_text)
    with lock_temporary_directory("sweep") as temporary_directory:
        search = GridSearch(grid, params_text, temporary_directory)
        failure_count = search.run(min(job_count or get_thread_count(), len(grid)))
    if failure_count:
        raise ChurnlabError(
            f"{failure_count} of {pluralize(len(grid), 'point')} failed. Fix the errors above and run the sweep again.",
            code="sweep-failed",
        )


class GridSearch:
    """The state of one sweep. The constructor takes the workspace snapshot."""

    def __init__(self, grid: list[GridPoint], params_text: str, temporary_directory: Path) -> None:
        self._grid, self._params_text = grid, params_text
        self._stages = load_builtin_stages(paths.MODEL_STAGES)
        self._skipped_outs = [name for stage in load_stages() if stage not in self._stages for name in stage.outs]
        self._workspace_run, self._cache = PreviousRun.from_workspace(), DvcCache()
        param_sets = [point.params for point in grid]
        self._snapshot = WorkspaceSnapshot(temporary_directory, self._stages, param_sets, self._cache)
        self._writer = ExperimentWriter(temporary_directory / "index", ALWAYS_SAVED_PATHS, self._snapshot.root)

    def run(self, job_count: int) -> int:
        """Run the points that are not saved yet, `job_count` at a time. Return the number that failed."""
        pending_points = self._find_pending_points()
        if skipped_count := len(self._grid) - len(pending_points):
            print_message(f"Skipped {pluralize(skipped_count, 'point')}, already run with this data, code and params.")
        executor = ThreadPoolExecutor(job_count + 1)  # The extra thread saves a point while the workers continue.
        try:
            with closing(StageWorkerPool(self._snapshot.source_directory, job_count)) as pool:
                runner = StageRunner(self._snapshot, pool, self._cache, [self._workspace_run])
                names_by_future = {
                    executor.submit(self._run_point, runner, index, name, point): name
                    for index, (name, point) in enumerate(pending_points.items())
                }
                return _report_results(names_by_future)
        finally:
            executor.shutdown(cancel_futures=True)

    def _find_pending_points(self) -> dict[str, GridPoint]:
        """Return the points to run, by experiment name.

        A saved point whose outputs are no longer cached, as after `dvc gc`, runs again under its existing name.
        """
        experiments = experiment_refs.list_head_experiments()
        experiments_by_fingerprint = {experiment.message_body: experiment for experiment in experiments}
        used_names = {experiment.name for experiment in experiments}
        pending_points = {}
        for point in self._grid:
            experiment = experiments_by_fingerprint.get(self._compute_fingerprint(point))
            if experiment and self._has_cached_outputs(experiment):
                continue
            name = experiment.name if experiment else _make_unique_name(point.name, used_names)
            used_names.add(name)
            pending_points[name] = point
        return pending_points

    def _has_cached_outputs(self, experiment: Revision) -> bool:
        lock = DvcLock.from_revision(experiment.name, *experiment.read_files(paths.LOCK))
        outs = [lock.get_output(Path(name)) for stage in self._stages for name in stage.cached_outs]
        return all(out and self._cache.contains(out) for out in outs)

    def _compute_fingerprint(self, point: GridPoint) -> str:
        """Return a hash of the point's params, code and data, as the body of its commit message."""
        inputs = [point.params, get_hashes(self._snapshot.get_input_records(point.params))]
        if validate_params(point.params).data.is_fetched and "download" in self._workspace_run.stages:
            inputs.append(get_hashes(self._workspace_run.stages["download"].outs))
        text = json.dumps(inputs, sort_keys=True, default=str)
        return f"Inputs: {hashlib.sha256(text.encode()).hexdigest()}"

    def _run_point(self, runner: StageRunner, index: int, name: str, point: GridPoint) -> SavedMetrics:
        directory = self._snapshot.create_run_directory(str(index), point.params)
        write_text(directory / paths.PARAMS, apply_settings(self._params_text, point.overrides))
        lock = runner.run(self._stages, point.params, directory)

        git_paths = [paths.PARAMS.name, *(out for stage in self._stages for out in stage.git_outs)]
        files = {path: (directory / path).read_bytes() for path in git_paths}
        files[paths.LOCK.name] = lock.serialize()
        files |= {path: REPORT_PLACEHOLDER for path in self._skipped_outs if Path(path).stem == "report"}
        files |= self._snapshot.get_dvc_files(point.params)
        self._writer.save(name, self._compute_fingerprint(point), files, deleted_paths=self._skipped_outs)
        return SavedMetrics.read(directory)


def _make_unique_name(base_name: str, used_names: Container[str]) -> str:
    name, suffix = base_name, 1
    while name in used_names:
        suffix += 1
        name = f"{base_name}-{suffix}"
    return name


def _report_results(names_by_future: dict[Future[SavedMetrics], str]) -> int:
    """Print a line for each point as it completes, and return the number that failed."""
    failure_count = 0
    futures = as_completed(names_by_future)
    for future in tqdm(futures, "Sweeping", len(names_by_future), leave=False, disable=None, unit=" points"):
        try:
            line = f"cross-validated log loss {future.result().cv.log_loss:.4f}"
        except ChurnlabError as error:
            line = f"failed in {error}"
            failure_count += 1
        tqdm.write(sanitize_text(f"{names_by_future[future]}: {line}"))
    return failure_count
