"""The text and tables of an experiment comparison, shared by the terminal, Markdown and HTML outputs."""

from collections.abc import Mapping, Sequence

from churnlab.core.config import format_setting
from churnlab.core.text import pluralize
from churnlab.evaluation.model_comparison import (
    MIN_LOSS_GAP,
    SPLIT_PARAMS,
    ComparisonGroup,
    ComparisonStatus,
    LeaderboardEntry,
    find_differing_params,
)
from churnlab.evaluation.run_records import RunSummary
from churnlab.report.document import Document, Section, Table
from churnlab.report.revision_changes import build_changes_section, describe_changes

STATUS_NOTE = (
    f"★ is recommended. “Worse” needs a gap above {MIN_LOSS_GAP} that holds from fold to fold, "
    "allowing for the number of pairs compared. "
    "“Not distinguishable” means that the folds cannot tell, not that the two are equal."
)


def build_leaderboard(groups: Sequence[ComparisonGroup], summaries: Mapping[str, RunSummary]) -> Document:
    """Return a document with a ranking and a recommendation for each group of comparable experiments.

    `summaries` maps the name of each group's recommended experiment to its summary. It is used only if there are
    several groups, for a section on what changed between them.
    """
    experiments = [experiment for group in groups for experiment in group.experiments]
    keys = [key for key in find_differing_params(experiments) if key not in SPLIT_PARAMS]
    has_multiple_groups = len(groups) > 1
    sections, answers = [], {}
    for number, group in enumerate(groups, 1):
        if has_multiple_groups and len(group.entries) == len(group.entries[0].runs) == 1:
            continue  # A single run cannot be ranked, so it appears only in the table of changes.
        members = group.experiments
        group_keys = [key for key in find_differing_params(members) if key not in SPLIT_PARAMS]
        shared_settings = [
            f"{key} {format_setting(members[0].settings.get(key))}" for key in keys if key not in group_keys
        ]
        intro = ", ".join([f"{pluralize(len(members), 'model')} on the same data and folds", *shared_settings]) + "."
        title = f"Group {number}" if has_multiple_groups else "Leaderboard"
        sections.append(Section(title, intro, tables=[_build_table(group, group_keys)]))
        heading = "Recommended" if len(members) > 1 else "Nothing to choose"
        heading = f"{heading} in group {number}:" if has_multiple_groups else f"{heading}:"
        answers[heading] = _describe_recommendation(group)
    if has_multiple_groups:
        settings = {group.recommended.experiment.name: group.recommended.experiment.settings for group in groups}
        changed_settings = {key: [format_setting(settings[name].get(key)) for name in summaries] for key in keys}
        sections.append(build_changes_section(summaries, changed_settings))
        answers["What changed?"] = describe_changes(summaries)
    count = pluralize(sum(len(entry.runs) for group in groups for entry in group.entries), "experiment")
    if has_multiple_groups:
        subtitle = f"{count}, on different data or folds."
    else:
        subtitle = f"{count}, ranked by cross-validated log loss."
    return Document("Experiments compared", f"{subtitle} A lower loss is better.", answers, sections)


def _build_table(group: ComparisonGroup, keys: list[str]) -> Table:
    has_loss_range = any(len(entry.runs) > 1 for entry in group.entries)
    numeric_headers = ["Log loss", *(["Over splits"] if has_loss_range else []), "Gap", "ROC AUC", "Terms"]
    rows = [_format_row(entry, keys, has_loss_range, entry is group.recommended) for entry in group.entries]
    highlighted_row = group.entries.index(group.recommended) if len(rows) > 1 else None
    headers = ["Experiment", "Verdict", *numeric_headers, *keys]
    numeric_columns = range(2, 2 + len(numeric_headers))
    return Table("Best first", headers, rows, STATUS_NOTE, numeric_columns, highlighted_row=highlighted_row)


def _format_row(entry: LeaderboardEntry, keys: list[str], has_loss_range: bool, is_recommended: bool) -> list[str]:
    experiment = entry.experiment
    name = f"{experiment.name} (committed)" if experiment.is_committed else experiment.name
    if is_recommended and entry.status is not ComparisonStatus.NO_COMPETITOR:
        name += " ★"
    loss_range = "{:.4f} to {:.4f}".format(*entry.loss_range) if len(entry.runs) > 1 else ""
    return [
        name,
        entry.status,
        f"{entry.loss:.4f}",
        *([loss_range] if has_loss_range else []),
        f"+{entry.gap:.4f}",
        "" if experiment.roc_auc is None else f"{experiment.roc_auc:.3f}",
        str(experiment.term_count),
        *(format_setting(experiment.settings.get(key)) for key in keys),
    ]


def _describe_recommendation(group: ComparisonGroup) -> list[str]:
    recommended, best = group.recommended, group.entries[0]
    experiment = recommended.experiment
    if recommended.status is ComparisonStatus.NO_COMPETITOR and len(recommended.runs) > 1:
        loss_range = "from {:.4f} to {:.4f}".format(*recommended.loss_range)
        split_count = len(recommended.runs)
        return [f"these are one model on {split_count} splits. Its log loss runs {loss_range}, by luck alone."]
    if recommended.status is ComparisonStatus.NO_COMPETITOR:
        reason = "it has no rival on the same folds"
    elif recommended is best:
        reason = "it has the lowest loss, "
        if tie_count := sum(entry.status is ComparisonStatus.NOT_DISTINGUISHABLE for entry in group.entries):
            reason += f"though the folds cannot tell it from {pluralize(tie_count, 'other')}"
        else:
            reason += "and every other is worse"
    else:
        reason = (
            f"it has {pluralize(experiment.term_count, 'term')} against the best one's {best.experiment.term_count}"
        )
        reason += f", for only {recommended.gap:.4f} more loss"
    lines = [f"{experiment.name}: {reason}."]
    if experiment.is_committed:
        lines.append("That is the committed model: keep it as it is.")
    else:
        lines.append(f"To use it: {experiment.apply_command}")
    if experiment.has_other_table:
        lines.append("It was made from another table than the workspace's, so keeping it trains again on this one.")
    if experiment.has_other_code and not experiment.is_committed:
        lines.append("It was made by other code. Keeping it takes only its params, so its loss may then differ.")
    return lines
