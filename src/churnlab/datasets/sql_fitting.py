"""Fit the SQL transform of data.where and features.derived, and screen the filter for leakage.

Inferring the types of its input columns takes a separate pass, before the table is read.
"""

import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from churnlab.core.config import DataParams, FeatureParams, Params
from churnlab.core.exceptions import ChurnlabError
from churnlab.core.text import format_list, pluralize
from churnlab.data.dataset import Dataset
from churnlab.data.name_matching import match_column
from churnlab.data.partitions import FilePartition
from churnlab.data.problem_spec import SubscriptionSpec
from churnlab.data.row_batch import MIN_GROUP_SIZE, RowBatch
from churnlab.data.schema import OUTSIDE_FILTER, SQL_VERSION, Schema, ScreeningResult, SqlTransform
from churnlab.io.scan import ParsedBatch, TableScan
from churnlab.io.table_source import SourceOpener
from churnlab.io.type_inference import InferenceOptions
from churnlab.preprocessing.preprocessor import attach_preprocessor
from churnlab.preprocessing.sql_transform import SqlTransformer, parse_expressions, resolve_input_columns
from churnlab.screening.identifiers import is_code_name
from churnlab.screening.roles import ColumnSettings
from churnlab.screening.sentinel_detection import count_sentinels
from churnlab.screening.table_screening import (
    LEAKAGE_REASONS,
    SCREENING_SAMPLE_SIZE,
    Selection,
    check_ambiguities,
    exclude_leaks,
)

MAX_STORED_LEVELS = 100  # for each column, whose spelling is stored; it bounds the size of model.json

type TableSelector = Callable[[SourceOpener, Params, Path], Selection]  # the path is its output directory


@dataclass(frozen=True)
class FittedTransform:
    """A fitted SQL transform, and openers of the transformed table."""

    transform: SqlTransform
    reopen: SourceOpener
    notes: list[str]
    filtered_by: list[str]  # the columns of the condition
    reopen_unfiltered: SourceOpener  # every row, with the derived columns
    filters_by_target: bool  # whether a row's outcome decides if the condition keeps it

    def list_warnings(self, schema: Schema, leaks: Mapping[str, ScreeningResult]) -> list[str]:
        """Warn of filter columns that depend on the outcome. `leaks` are their results on the unfiltered table."""
        return [
            f"data.where uses {column.name}, which may have changed when a customer churned. If so, it selects rows by "
            "their outcome, and every rate is biased."
            for column in schema.columns
            if column.name in self.filtered_by
            and (
                column.name in leaks
                or column.screening.reason in LEAKAGE_REASONS
                or (column.role == "target" and self.filters_by_target)
            )
        ]


def fit_sql_transform(
    reopen: SourceOpener, data: DataParams, features: FeatureParams, directory: Path
) -> FittedTransform:
    """Infer the formats of the expressions' input columns, and validate the expressions on a sample.

    Temporary files are written under `directory`.
    """
    source, transform = reopen(), SqlTransform(data.where, features.derived, sql_version=SQL_VERSION)
    for name in transform.derived:
        if match_column(name, [*source.names, OUTSIDE_FILTER]):
            raise ChurnlabError(
                f"features.derived defines {name!r}, which is already a column of the table. Rename it.",
                code="derived-name-taken",
            )
    expressions = parse_expressions(transform)
    for expression in expressions.values():
        if derived := [name for name in expression.columns if match_column(name, list(transform.derived))]:
            raise ChurnlabError(
                f"{expression.setting} uses {derived[0]}, which is derived too. Inline its expression.",
                code="nested-derived-column",
            )
        if not expression.columns:
            raise ChurnlabError(
                f'{expression.setting} uses no column. Write a column\'s name bare or in "double" quotes.',
                code="constant-expression",
            )
    input_columns = dict.fromkeys(
        name for expression in expressions.values() for name in resolve_input_columns(expression, source.names)
    )
    categorical_columns = {match_column(name, source.names) for name in features.categorical}
    options = InferenceOptions(
        data, frozenset(name for name in input_columns if name in categorical_columns or is_code_name(name))
    )
    with tempfile.TemporaryDirectory(dir=directory) as temporary_directory:
        scan = TableScan(
            {name: name for name in input_columns}, options, partial(_write_partition, Path(temporary_directory))
        )
        partitions, inferred_columns = scan.run(source, reopen, list)
        check_ambiguities(column.ambiguity for column in inferred_columns.values())
        dataset = Dataset(partitions)
        sample = dataset.gather(list(input_columns), dataset.sample_mask(SCREENING_SAMPLE_SIZE))
        formats, levels = {}, {}
        for name, column in inferred_columns.items():
            column_format, extremes = column.format, np.array(column.statistics.extremes)
            if column_format.kind == "categorical":
                text = sample.get_categorical(name).merge_levels()
                common_level_count = int(np.count_nonzero(np.bincount(text.codes) >= MIN_GROUP_SIZE))
                levels[name] = list(text.levels[: min(common_level_count, MAX_STORED_LEVELS)])
            elif extremes.size:
                sentinels = count_sentinels(dataset, name, column_format.kind, sample.get_numeric(name), extremes)
                column_format = replace(column_format, sentinels=tuple(sorted(sentinels)))
            formats[name] = column_format
        # From the syntax alone, so that no row's value depends on what another row holds.
        type_dependent = {
            match_column(column, source.names)
            for expression in expressions.values()
            for column in expression.type_dependent_columns
        }
        integer_columns = [name for name in input_columns if formats[name].kind == "numeric" and name in type_dependent]
        transformer = SqlTransformer(
            replace(transform, formats=formats, levels=levels, integer_columns=integer_columns),
            expressions,
            drops_filtered_rows=True,
        )
        for output_name in expressions:
            _check_expression(transformer, output_name, sample)
        notes = [_describe_filtered_rows(transformer, dataset)] if transform.where else []
        filtered_by = resolve_input_columns(expressions[OUTSIDE_FILTER], source.names) if transform.where else []
        target = match_column(data.target, filtered_by)
        filters_by_target = target is not None and _is_dependent_on_column(transformer, target, sample)
    unfiltered = replace(transformer, expressions={name: expressions[name] for name in transform.derived})
    return FittedTransform(
        transformer.sql_transform,
        lambda: transformer.transform(reopen()),
        notes,
        filtered_by,
        lambda: unfiltered.transform(reopen()),
        filters_by_target,
    )


def screen_condition(
    selection: Selection, fitted: FittedTransform, params: Params, select_table: TableSelector, output_directory: Path
) -> Selection:
    """Screen the columns of data.where for leakage on every row, since the condition can remove the evidence.

    `selection` holds the filtered rows. Return it without the leaking columns, and with a warning for each.
    """
    leaks: dict[str, ScreeningResult] = {}
    warnings = []
    choices = None if params.history.inactive else ColumnSettings.resolve(params.data, params.features, fitted.reopen())
    if choices and (names := [name for name in fitted.filtered_by if name != choices.target]):
        settings = _build_unfiltered_params(params, selection.schema, fitted)
        try:
            with tempfile.TemporaryDirectory(dir=output_directory) as temporary_directory:
                columns = select_table(fitted.reopen_unfiltered, settings, Path(temporary_directory)).schema.columns
        except ChurnlabError as error:  # the condition may be there to remove invalid rows
            warnings.append(
                f"The columns of data.where ({format_list(names)}) were screened for leakage on the filtered rows "
                f"only, since the unfiltered table is not valid: {error}"
            )
        else:
            results = {column.name: column.screening for column in columns if column.name in names}
            leaks = {name: result for name, result in results.items() if result.reason in LEAKAGE_REASONS}
            schema = exclude_leaks(selection.schema, dict(leaks), choices)
            selection = replace(selection, schema=schema, dataset=attach_preprocessor(selection.dataset, schema))
    return replace(selection, warnings=selection.warnings + warnings + fitted.list_warnings(selection.schema, leaks))


def _build_unfiltered_params(params: Params, schema: Schema, fitted: FittedTransform) -> Params:
    """Keep the labels and the dates of the filtered table's `schema`, and let no setting override the screen."""
    data, history, spec = params.data, params.history, schema.problem
    if isinstance(spec, SubscriptionSpec):
        history = history.model_copy(update={"start": spec.start, "horizon": spec.horizon})
    elif data.positive == "auto":
        data = data.model_copy(update={"positive": schema.churn_labels})
    # An excluded column is still screened, but a format that is ambiguous in it is no error.
    required = {*fitted.filtered_by, spec.birth if isinstance(spec, SubscriptionSpec) else None}
    excluded = [name for name in fitted.reopen_unfiltered().names if name not in required]
    features = params.features.model_copy(update={"columns": "auto", "include": [], "exclude": excluded})
    return params.model_copy(update={"data": data, "history": history, "features": features})


def _is_dependent_on_column(transformer: SqlTransformer, name: str, sample: RowBatch) -> bool:
    """Return whether permuting the column among the rows that meet the condition makes any of them fail it.

    A condition that only removes unlabelled rows or a whole class passes this test.
    """
    kept_rows = sample.take(transformer.evaluate(OUTSIDE_FILTER, sample.columns, sample.size).to_numpy() == 0)
    permutation = np.random.default_rng(0).permutation(kept_rows.size)
    return _count_filtered_rows(transformer, kept_rows.with_columns({name: kept_rows.columns[name][permutation]})) > 0


def _write_partition(directory: Path, parsed: ParsedBatch) -> FilePartition:
    return FilePartition.write(directory / f"{parsed.sort_key}.arrow", parsed.batch)


def _check_expression(transformer: SqlTransformer, output_name: str, sample: RowBatch) -> None:
    """Raise the SQL error of an expression that fails on every row, as an invalid date literal does."""
    values = transformer.evaluate(output_name, sample.columns, sample.size)
    if values.null_count == len(values) or (output_name == OUTSIDE_FILTER and values.to_numpy().all()):
        transformer.evaluate(output_name, sample.columns, sample.size, strict=True)


def _describe_filtered_rows(transformer: SqlTransformer, dataset: Dataset) -> str:
    filtered_count = sum(
        dataset.load_batches(list(transformer.sql_transform.formats)).map(partial(_count_filtered_rows, transformer))
    )
    if filtered_count == dataset.row_count:
        raise ChurnlabError(
            f"none of the {dataset.row_count:,} rows matches data.where. Check its values and their spelling.",
            code="no-rows-match-filter",
        )
    return f"Left out: {pluralize(filtered_count, 'row')} outside data.where."


def _count_filtered_rows(transformer: SqlTransformer, batch: RowBatch) -> int:
    return int(transformer.evaluate(OUTSIDE_FILTER, batch.columns, batch.size).to_numpy().sum())
