"""Loading experiments from git and ranking them."""

import csv
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import inf
from pathlib import Path

from churnlab.core import paths
from churnlab.core.config import Settings, get_default_settings
from churnlab.core.exceptions import ChurnlabError
from churnlab.core.filesystem import parse_curve, to_rounded_data
from churnlab.core.terminal import print_warning
from churnlab.evaluation.model_comparison import (
    ComparisonGroup,
    Experiment,
    LeaderboardEntry,
    find_differing_params,
    rank_experiments,
)
from churnlab.evaluation.run_records import RunSummary
from churnlab.experiments.dvc_adapter import experiment_refs
from churnlab.experiments.dvc_adapter.experiment_refs import Revision
from churnlab.experiments.dvc_adapter.lock import DvcLock
from churnlab.experiments.results import RevisionResults, get_table_hash, read_run_summary
from churnlab.report.document import Document, Section
from churnlab.report.leaderboard import build_leaderboard


@dataclass(frozen=True)
class ExperimentComparison:
    """Ranked groups of mutually comparable experiments."""

    groups: list[ComparisonGroup]
    summaries: dict[
        str, RunSummary
    ]  # of each group's recommended experiment, by name; empty if there is only one group

    def to_document(self, include_charts: bool = False) -> Document:
        """Return the leaderboard. `include_charts` adds a section for each group that has several entries."""
        document = build_leaderboard(self.groups, self.summaries)
        return _add_charts(document, self.groups) if include_charts else document

    def to_json_data(self) -> dict[str, object]:
        """Return the data that `churnlab compare --json` prints."""
        keys = find_differing_params([run for group in self.groups for entry in group.entries for run in entry.runs])
        return {"groups": to_rounded_data([_to_group_json(group, keys, self.summaries) for group in self.groups])}


@dataclass(frozen=True)
class ExperimentJson:
    """An experiment in the `--json` output."""

    name: str
    params: Settings  # only those that differ between the experiments
    log_loss: float
    roc_auc: float | None
    fold_losses: list[float]
    terms: int
    committed: bool
    # The remaining fields describe the model configuration, over all the splits on which it was run.
    spread: tuple[float, float]
    gap: float
    p_value: float
    verdict: str


@dataclass(frozen=True)
class GroupJson:
    """A group of comparable experiments in the `--json` output."""

    fingerprint: str
    recommended: str
    apply: str
    experiments: list[ExperimentJson]
    findings: RunSummary | None  # of the recommended experiment, if there are several groups


@dataclass(frozen=True)
class WorkspaceHashes:
    """The hashes of the table and code that `churnlab keep` would train with. Unknown ones are None or empty."""

    table: str | None
    code: Mapping[str, str]


def compare_experiments(names: list[str]) -> ExperimentComparison:
    """Rank the experiments or git revisions `names`, or HEAD and its experiments if `names` is empty.

    A revision without valid results is skipped with a warning.
    """
    revisions = [experiment_refs.resolve_revision(name) for name in dict.fromkeys(names)]
    revisions = revisions or experiment_refs.list_head_experiments()
    if not revisions:
        raise ChurnlabError(
            "HEAD has no experiments. Run `churnlab sweep`, or specify revisions or older experiments, "
            "which `dvc exp list --all-commits` lists.",
            code="no-experiments",
        )
    workspace = WorkspaceHashes(get_table_hash(Path()), DvcLock.from_workspace(Path()).code_hashes)
    experiments = _load_experiments(revisions, workspace)
    groups = rank_experiments(experiments if names else _add_committed_run(experiments, workspace))
    recommendations = [group.recommended.experiment for group in groups] if len(groups) > 1 else []
    summaries = {
        experiment.name: summary
        for experiment in recommendations
        if (summary := read_run_summary(Revision(experiment.name, experiment.revision)))
    }
    return ExperimentComparison(groups, summaries)


def _add_committed_run(experiments: list[Experiment], workspace: WorkspaceHashes) -> list[Experiment]:
    """Add HEAD as a candidate, unless an experiment duplicates it or none is comparable with it.

    Runs on HEAD's split are sorted first, so that a split is never recommended for its favourable sampling noise.
    """
    committed = _load_experiment(experiment_refs.HEAD, workspace)
    if not committed:
        return experiments
    experiments = sorted(
        experiments,
        key=lambda experiment: (experiment.has_other_table, experiment.fingerprint != committed.fingerprint),
    )
    for index, experiment in enumerate(experiments):
        if not find_differing_params([experiment, committed]) and experiment.fold_losses == committed.fold_losses:
            return [*experiments[:index], replace(experiment, is_committed=True), *experiments[index + 1 :]]
    candidates = [replace(committed, is_committed=True), *experiments]
    return candidates if len(rank_experiments(candidates)) == len(rank_experiments(experiments)) else experiments


def _load_experiments(revisions: list[Revision], workspace: WorkspaceHashes) -> list[Experiment]:
    experiments = []
    for revision in revisions:
        if experiment := _load_experiment(revision, workspace):
            experiments.append(experiment)
        else:
            print_warning(
                f"{revision.name} is skipped: it has no evaluation that matches its params and model. "
                "Run it again through the evaluate stage."
            )
    if not experiments:
        raise ChurnlabError(
            "none of the revisions has results to compare. Run `dvc repro` before saving or committing.",
            code="no-results",
        )
    return experiments


def _load_experiment(revision: Revision, workspace: WorkspaceHashes) -> Experiment | None:
    results = RevisionResults.from_revision(revision)
    if not results:
        return None
    cross_validation = results.cross_validation
    return Experiment(
        name=revision.name,
        revision=revision.reference,
        apply_command=f"churnlab keep {shlex.quote(revision.name)}",
        settings=get_default_settings() | results.lock.settings,  # An older release has fewer keys.
        fingerprint=cross_validation.fingerprint,
        fold_losses=cross_validation.fold_losses,
        part_losses=cross_validation.part_losses,
        roc_auc=results.metrics.cv.roc_auc,
        term_count=cross_validation.terms,
        C=cross_validation.C or inf,
        data_hash=cross_validation.data,
        has_other_code=workspace.code not in ({}, results.lock.code_hashes),
        has_other_table=workspace.table not in (None, cross_validation.data),
    )


def _to_group_json(group: ComparisonGroup, keys: list[str], summaries: dict[str, RunSummary]) -> GroupJson:
    recommended = group.recommended.experiment
    experiments = [_to_experiment_json(run, entry, keys) for entry in group.entries for run in entry.runs]
    return GroupJson(
        recommended.fingerprint,
        recommended.name,
        recommended.apply_command,
        experiments,
        summaries.get(recommended.name),
    )


def _to_experiment_json(run: Experiment, entry: LeaderboardEntry, keys: list[str]) -> ExperimentJson:
    params = {key: run.settings.get(key) for key in keys}
    return ExperimentJson(
        name=run.name,
        params={key: "inf" if value == inf else value for key, value in params.items()},  # JSON has no infinity.
        log_loss=run.loss,
        roc_auc=run.roc_auc,
        fold_losses=run.fold_losses,
        terms=run.term_count,
        committed=run.is_committed,
        spread=entry.loss_range,
        gap=entry.gap,
        p_value=entry.p_value,
        verdict=entry.status,
    )


class _SavedRuns:
    """Reads each experiment's curves and coefficients from git, for the charts."""

    def load_curve[Point](self, experiment: Experiment, name: str, point_type: type[Point]) -> list[Point]:
        return parse_curve(self._read_text(experiment, paths.PLOTS / f"{name}.csv"), point_type)

    def load_coefficients(self, experiment: Experiment) -> dict[str, float]:
        rows = csv.DictReader(self._read_text(experiment, paths.COEFFICIENTS).splitlines())
        return {row["term"]: float(row["coefficient"]) for row in rows if row["kind"] != "intercept"}

    def _read_text(self, experiment: Experiment, path: Path) -> str:
        (content,) = Revision(experiment.name, experiment.revision).read_files(path)
        if content is None:
            raise ChurnlabError(
                f"{path} is missing from {experiment.name}. Run that experiment again, or omit it.",
                code="incomplete-experiment",
            )
        return content.decode()


def _add_charts(document: Document, groups: list[ComparisonGroup]) -> Document:
    from churnlab.report.comparison_charts import build_comparison_charts

    sections = list(document.sections)
    for number, group in enumerate(groups, start=1):
        if len(group.entries) > 1:
            intro = "How the result and the model change from one experiment to the next."
            title = "Charts" if len(groups) == 1 else f"Group {number}: charts"
            sections.append(Section(title, intro, build_comparison_charts(group, _SavedRuns())))
    return replace(document, sections=sections)
