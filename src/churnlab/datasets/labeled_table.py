"""The problem type of a table with a churn label."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from churnlab.core.exceptions import ChurnlabError
from churnlab.data.name_matching import match_column
from churnlab.data.problem_spec import LabeledTableSpec
from churnlab.data.row_batch import MIN_GROUP_SIZE, Array, RowBatch
from churnlab.data.schema import Schema
from churnlab.datasets.as_of_resolution import resolve_scoring_as_of, resolve_training_as_of
from churnlab.datasets.customer_index import hash_row_ids, look_up_sorted
from churnlab.datasets.model_inputs import check_input_formats, create_scan, list_filter_columns
from churnlab.datasets.outcomes import (
    Outcomes,
    OutcomeStatus,
    ScoredCustomers,
    mask_filtered_customers,
    require_outcome_columns,
)
from churnlab.datasets.problem import Export, FittedModel, ProblemType, ScoringSet, TrainingInputs
from churnlab.io.scan import ParsedBatch
from churnlab.preprocessing.preprocessor import attach_preprocessor
from churnlab.screening.as_of_date import (
    has_time_varying_labels,
    mask_censored_snapshots,
)
from churnlab.screening.label_reading import read_labeled_table
from churnlab.screening.labels import mask_negative_labels, mask_positive_labels, to_label_key
from churnlab.screening.roles import ColumnSettings
from churnlab.screening.table_screening import (
    ScreenedTable,
    Selection,
    build_columns,
    check_ambiguities,
    read_and_screen,
)

# Heuristic: this share of dates, this long after training's newest, indicates a later export.
STALE_DAYS, STALE_SHARE = 30, 0.05


@dataclass(frozen=True, kw_only=True)
class RowStream(ScoringSet):
    """The rows of a table, which are read batch by batch as they are scored."""

    model: FittedModel
    export: Export
    columns: list[str]

    def scan[T, U](
        self, process: Callable[[RowBatch, ParsedBatch | None], T], consume: Callable[[Iterator[T]], U]
    ) -> tuple[U, list[str]]:
        export = self.export
        scan = create_scan(
            self.model, self.columns, export.source.names, export.parse_options, partial(_unpack, process)
        )
        output, inferred_columns = scan.run(export.source, export.reopen, consume)
        return output, check_input_formats(self.model, inferred_columns)


def _unpack[T](process: Callable[[RowBatch, ParsedBatch | None], T], parsed: ParsedBatch) -> T:
    return process(parsed.batch, parsed)


class LabeledTable(ProblemType[LabeledTableSpec]):
    """A table with a churn label. Each row is one example, and is scored as it stands."""

    @classmethod
    def build_training_set(cls, inputs: TrainingInputs) -> Selection:
        return _screen_table(inputs)

    def build_scoring_set(self, export: Export, extra_columns: Sequence[str] = ()) -> RowStream:
        as_of = resolve_scoring_as_of(
            self.model, export.source.names, export.reopen, export.parse_options, export.as_of
        )
        snapshot_columns = [as_of.column] if as_of and as_of.column else []
        features = [feature.name for feature in self.model.features]
        columns = [*features, *snapshot_columns, *extra_columns, *list_filter_columns(export.source)]
        return RowStream(as_of=as_of, model=self.model, export=export, columns=columns)

    def observe_outcomes(self, export: Export, scored: ScoredCustomers) -> Outcomes:
        model, source = self.model, export.source
        assert model.id and model.target
        if scored.horizon:
            raise ChurnlabError(
                f"the scores have a horizon of {scored.horizon} days, so they come from dated records, but this "
                "project has a labelled table. Review them in the project that made them.",
                code="problem-type-mismatch",
            )
        require_outcome_columns([model.id, model.target], source)
        snapshot_column = model.preprocessor.as_of.column if model.preprocessor.as_of else None
        snapshot_columns = [snapshot_column] if snapshot_column and match_column(snapshot_column, source.names) else []
        columns = [model.id, model.target, *snapshot_columns, *list_filter_columns(source)]
        batches, _ = RowStream(as_of=None, model=model, export=export, columns=columns).scan(_get_batch, list)
        batch = RowBatch.concat(batches)

        keys, labels = hash_row_ids(batch, model.id), batch.get_categorical(model.target)
        has_churned = mask_positive_labels(labels, model.churn_labels)
        is_known = has_churned | mask_negative_labels(labels, model.stay_labels)
        statuses = np.select(
            [has_churned, is_known], [OutcomeStatus.CHURNED, OutcomeStatus.RETAINED], OutcomeStatus.UNKNOWN
        )
        statuses = mask_filtered_customers(statuses, batch, keys, scored.keys)
        if snapshot_columns:
            days = np.nan_to_num(np.floor(batch.get_numeric(snapshot_columns[0])), nan=-np.inf)
            is_censored = mask_censored_snapshots(days[is_known], has_churned[is_known])
            statuses[is_known] = np.where(is_censored, OutcomeStatus.UNKNOWN, statuses[is_known])
            statuses[~_find_outcome_rows(keys, days, has_churned, scored)] = OutcomeStatus.UNKNOWN
        return Outcomes.from_rows(keys, statuses)


def _get_batch(batch: RowBatch, _: ParsedBatch | None) -> RowBatch:
    return batch


def _find_outcome_rows(keys: Array, days: Array, has_churned: Array, scored: ScoredCustomers) -> Array:
    """Mask each customer's outcome row: the scored snapshot if its labels were filled in since, or else the next."""
    key_order, (_, customers) = np.argsort(scored.keys), np.unique(keys, return_inverse=True)
    scored_days = look_up_sorted(scored.keys[key_order], scored.days[key_order], keys, np.nan)
    default_day = days.max() if np.isnan(scored.days).all() else np.nanmax(scored.days)
    scored_days = np.nan_to_num(scored_days, nan=default_day)
    was_filled_in = (has_churned & (days == scored_days) & np.isin(keys, scored.keys[~scored.has_churned])).any()
    is_candidate = days >= scored_days if was_filled_in else days > scored_days
    first_days = np.full(customers.max() + 1, np.inf)
    np.minimum.at(first_days, customers, np.where(is_candidate, days, np.inf))
    return days == first_days[customers]


def _screen_table(inputs: TrainingInputs) -> Selection:
    source, reopen, directory = inputs.source, inputs.reopen, inputs.output_directory
    data, features = inputs.params.data, inputs.params.features
    choices = ColumnSettings.resolve(data, features, source)
    positive = None if data.positive == "auto" else data.positive
    screened = read_and_screen(
        partial(read_labeled_table, reopen, choices.target, positive, directory), source, reopen, data, choices
    )
    screened, as_of, censored_row_count = resolve_training_as_of(screened, data, choices)

    table = screened.table
    schema = Schema(
        columns=build_columns(screened, choices, as_of.column if as_of else None),
        churn_labels=table.classes.positive,
        stay_labels=table.classes.negative,
        rare_labels=_list_rare_labels(screened, choices.target),
        unlabelled_row_count=table.unlabeled_count,
        skipped_row_count=source.skipped_row_counts.total(),
        duplicate_row_count=screened.duplicate_count,
        as_of=as_of,
        censored_row_count=censored_row_count,
        is_split_by_date=bool(as_of and as_of.column)
        and has_time_varying_labels(screened.dataset.customer, screened.dataset.label),
    )
    check_ambiguities(column.ambiguity for column in schema.columns if column.is_feature or column.role == "as_of")
    warnings = [table.columns[name].unparsed_warning for name in schema.names if name not in choices.excluded]
    dataset = attach_preprocessor(screened.dataset, schema)
    return Selection(
        dataset, schema, source.notes, source.skipped_row_counts, screened.sentinel_counts, list(filter(None, warnings))
    )


def _list_rare_labels(screened: ScreenedTable, target: str) -> list[str]:
    """List the churn labels of fewer than MIN_GROUP_SIZE customers, which a report must not name."""
    churn_labels = screened.table.classes.positive
    if len(churn_labels) <= 1:  # training needs enough churned customers anyway
        return []
    churned_batch = screened.dataset.gather([target], screened.dataset.label == 1)
    labels = churned_batch.get_categorical(target)
    keys = np.array([to_label_key(level) for level in labels.levels])[labels.codes]
    return [
        label for label in churn_labels if churned_batch.count_customers(keys == to_label_key(label)) < MIN_GROUP_SIZE
    ]
