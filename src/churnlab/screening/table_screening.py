"""Screening a whole table: sentinels, ids, target leakage, entity keys, duplicates and categorical codes."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from churnlab.core.config import DataParams
from churnlab.core.exceptions import ChurnlabError
from churnlab.data.dataset import Dataset
from churnlab.data.row_batch import Array, RowBatch, make_empty_array
from churnlab.data.schema import Column, ExclusionReason, Schema, ScreeningResult
from churnlab.io.table_source import UNNAMED_COLUMN_PREFIX, SourceOpener, TableSource
from churnlab.io.type_inference import InferenceOptions
from churnlab.preprocessing.preprocessor import Preprocessor
from churnlab.screening.categorical_codes import are_categorical_codes
from churnlab.screening.duplicates import find_duplicated_columns, group_by_id, group_by_row, merge_groups
from churnlab.screening.entity_keys import EntityKeys, find_entity_keys
from churnlab.screening.identifiers import is_code_name
from churnlab.screening.label_reading import LabeledDataset
from churnlab.screening.roles import ColumnSettings, ScreeningResults, assign_role, normalize_sample, screen_columns
from churnlab.screening.sentinel_detection import DetectedSentinels, detect_sentinels

SCREENING_SAMPLE_SIZE = 30_000  # time budget
COLUMNS_PER_DIVISOR, MAX_SAMPLE_DIVISOR = 100, 3  # half of that sample from 100 columns on, and a third from 200
MAX_REPORTED_AMBIGUITIES = 5  # keeps the error message short
ROW_ID_REASONS = {ExclusionReason.ROW_NUMBER, ExclusionReason.IDENTIFIER}  # a duplicate row may have a new id
LEAKAGE_REASONS = (ExclusionReason.TARGET_LEAKAGE, ExclusionReason.TEMPORAL_LEAKAGE)
OVERRIDABLE_REASONS = {ExclusionReason.USABLE, ExclusionReason.CONSTANT, ExclusionReason.EMPTY}


@dataclass(frozen=True)
class Selection:
    """The output of the select_features stage."""

    dataset: Dataset
    schema: Schema
    # The other fields are printed but never saved, since they may quote a customer's cell.
    notes: list[str]  # on how the file was read
    skipped_row_counts: Counter[str]
    sentinel_counts: dict[str, Counter[float]]
    warnings: list[str]


@dataclass(frozen=True)
class ScreenedTable:
    """A table with the results of screening, before roles are assigned."""

    table: LabeledDataset
    dataset: Dataset  # the table's dataset, with customer groups and with sentinels masked
    sample: RowBatch
    results: ScreeningResults
    entity_keys: EntityKeys
    sentinels: dict[str, DetectedSentinels]  # only for the columns that have any
    duplicate_count: int
    code_columns: set[str]  # read as numeric, but holding categorical codes

    @property
    def sentinel_counts(self) -> dict[str, Counter[float]]:
        return {name: sentinels.counts for name, sentinels in self.sentinels.items()}


def read_and_screen(
    read: Callable[[TableSource, InferenceOptions], LabeledDataset],
    source: TableSource,
    reopen: SourceOpener,
    data: DataParams,
    settings: ColumnSettings,
) -> ScreenedTable:
    """Read `source` with `read` and screen it. If numeric columns hold codes, read it again with them as levels."""
    configured = {settings.target, settings.id, *settings.categorical}
    categorical = frozenset(name for name in source.names if name in configured or is_code_name(name))
    screened = _screen_table(read(source, InferenceOptions(data, categorical)), settings)
    if not screened.code_columns:
        return screened
    return _screen_table(read(reopen(), InferenceOptions(data, categorical | screened.code_columns)), settings)


def check_ambiguities(ambiguities: Iterable[str | None]) -> None:
    """Raise an error with the messages in `ambiguities`, unless all are None."""
    if messages := list(filter(None, ambiguities)):
        raise ChurnlabError("\n".join(messages[:MAX_REPORTED_AMBIGUITIES]), code="ambiguous-format")


def _screen_table(table: LabeledDataset, settings: ColumnSettings) -> ScreenedTable:
    dataset = table.dataset
    kinds = {name: column.format.kind for name, column in table.columns.items() if name != settings.target}
    divisor = min(MAX_SAMPLE_DIVISOR, 1 + (len(kinds) - len(settings.derived)) // COLUMNS_PER_DIVISOR)
    sample_mask = dataset.sample_mask(SCREENING_SAMPLE_SIZE // divisor)
    sample = normalize_sample(dataset.gather(list(table.columns), sample_mask))

    sentinels = _detect_table_sentinels(table, sample)
    preprocessor = Preprocessor(
        {name: replace(table.columns[name].format, sentinels=sentinels[name].values) for name in sentinels}
    )
    dataset, sample = replace(dataset, preprocessor=preprocessor), preprocessor.transform(sample)
    results = screen_columns(sample.select(kinds), kinds, settings.target, dataset.row_count)
    # Derived columns do not affect the customer groups, so that experiments with and without them share their folds.
    source_results = {name: result for name, result in results.items() if name not in settings.derived}
    entity_keys = find_entity_keys(sample, source_results, [name for name in source_results if kinds[name] == "date"])

    customer_id = entity_keys.id if settings.should_infer_id else settings.id
    keys = dict.fromkeys(filter(None, [customer_id, *entity_keys.repeating[:1]]))
    customer = reduce(merge_groups, (group_by_id(dataset, name) for name in keys), make_empty_array())
    attributes = [
        name
        for name, result in source_results.items()
        if name not in keys and not (result and result.reason in ROW_ID_REASONS)
    ]
    duplicate_count = 0
    if duplicated := find_duplicated_columns(_attach_customers(sample, customer, sample_mask).select(attributes)):
        groups = group_by_row(dataset, duplicated)
        customer, duplicate_count = merge_groups(customer, groups), len(groups) - len(np.unique(groups))

    first_rows = _take_first_rows(_attach_customers(sample, customer, sample_mask))
    numeric = [name for name in attributes if kinds[name] == "numeric" and not results[name]]
    inferred = [name for name in numeric if settings.listed is None and name not in settings.included]
    code_columns = {name for name in inferred if are_categorical_codes(name, first_rows.get_numeric(name))}
    dataset = replace(dataset, customer=customer)
    return ScreenedTable(table, dataset, sample, results, entity_keys, sentinels, duplicate_count, code_columns)


def _detect_table_sentinels(table: LabeledDataset, sample: RowBatch) -> dict[str, DetectedSentinels]:
    detected = {}
    for name, column in table.columns.items():
        if column.format.kind != "categorical" and column.statistics.extremes:
            extremes = np.array(column.statistics.extremes)
            detected[name] = detect_sentinels(
                table.dataset, name, column.format.kind, sample.get_numeric(name), extremes
            )
    return {name: sentinels for name, sentinels in detected.items() if sentinels.counts}


def _attach_customers(sample: RowBatch, customer: Array, sample_mask: Array) -> RowBatch:
    return replace(sample, customer=customer[sample_mask]) if customer.size else sample


def _take_first_rows(sample: RowBatch) -> RowBatch:
    """Return the first row of each customer."""
    return sample.take(np.unique(sample.customer, return_index=True)[1]) if sample.customer.size else sample


def build_columns(screened: ScreenedTable, settings: ColumnSettings, as_of_column: str | None = None) -> list[Column]:
    """Return the schema's columns with their roles. A feature with sentinels reports the detector that found them."""
    columns = []
    for name, inferred in screened.table.columns.items():
        kind, sentinels = inferred.format.kind, screened.sentinels.get(name, DetectedSentinels())
        role, result = assign_role(
            name, kind, _propagate_leakage(name, screened.results, settings), screened.entity_keys, settings
        )
        if name == as_of_column:
            role, result = "as_of", ScreeningResult(ExclusionReason.TIME, "the day that each row describes")
        if name.startswith(UNNAMED_COLUMN_PREFIX) and result.reason == ExclusionReason.EMPTY:
            continue  # caused by a trailing delimiter
        if role == kind and sentinels.result:
            result = replace(sentinels.result, reason=result.reason, description=result.description)
        column_format = replace(inferred.format, sentinels=sentinels.values)
        columns.append(Column(name, column_format, role, result, inferred.ambiguity))
    return columns


def exclude_leaks(schema: Schema, leaks: ScreeningResults, settings: ColumnSettings) -> Schema:
    """Exclude the columns in `leaks` and those derived from them, unless a setting or a structural role decides."""
    columns = []
    for column in schema.columns:
        result = _propagate_leakage(column.name, leaks, settings)
        is_overridable = column.screening.reason in OVERRIDABLE_REASONS
        columns.append(replace(column, role="excluded", screening=result) if result and is_overridable else column)
    return replace(schema, columns=columns)


def _propagate_leakage(name: str, results: ScreeningResults, settings: ColumnSettings) -> ScreeningResult | None:
    """Return the column's result, given that leakage extends to derived columns and to the target's source columns."""
    if name in settings.derived.get(settings.target, []):
        return ScreeningResult(ExclusionReason.TARGET_LEAKAGE, "a leak: the target is made from it")
    for source_name in settings.derived.get(name, []):
        if source_name == settings.target:
            return ScreeningResult(ExclusionReason.TARGET_LEAKAGE, f"a leak: made from the target, {source_name}")
        result = results.get(source_name)
        if result and result.reason in LEAKAGE_REASONS and source_name not in settings.forced:
            return replace(result, description=f"made from {source_name} ({result.description})")
    return results.get(name)
