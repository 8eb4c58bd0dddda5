"""Read a new table with the column formats and the SQL transform of a model's training table."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from churnlab.core.config import ParseOptions
from churnlab.core.exceptions import ChurnlabError
from churnlab.core.text import format_list
from churnlab.data import lexicon
from churnlab.data.column_format import FRACTION_UNIT, ColumnFormat
from churnlab.data.name_matching import match_column, match_columns
from churnlab.data.problem_spec import LabeledTableSpec, TransactionSpec
from churnlab.data.schema import OUTSIDE_FILTER
from churnlab.datasets.problem import FittedModel
from churnlab.io.scan import ParsedBatch, TableScan
from churnlab.io.table_source import SourceOpener, TableSource
from churnlab.io.type_inference import InferenceOptions, InferredColumn
from churnlab.io.units import PERCENT
from churnlab.preprocessing.encoders import NumericEncoder

MAX_LISTED_COLUMNS = 20  # missing columns in one message, to keep it readable
MIN_FRACTION_COUNT = 3  # heuristic: distinct fractions that show a change of scale


def create_scan[T](
    model: FittedModel,
    requested_names: Sequence[str],
    names: Sequence[str],
    parse_options: ParseOptions,
    process: Callable[[ParsedBatch], T],
) -> TableScan[T]:
    """Create a scan that parses `requested_names` as in training, and calls `process` on each batch.

    `names` are the table's columns. A requested column that the model does not know is parsed as numeric.
    """
    text_columns = [model.id, _get_label_column(model)]
    known_formats = {feature.name: ColumnFormat(feature.column_kind) for feature in model.features}
    known_formats |= model.preprocessor.formats | {name: ColumnFormat("categorical") for name in text_columns if name}
    formats = {name: known_formats.get(name, ColumnFormat("numeric")) for name in requested_names}
    matched_columns = match_columns(formats, names)
    if missing := [name for name in formats if name not in matched_columns]:
        raise ChurnlabError(
            f"the table lacks {format_list(map(repr, missing), MAX_LISTED_COLUMNS)}, which scoring needs. "
            "Add the missing columns, or train without them.",
            code="missing-column",
        )
    levels = frozenset(name for name, column_format in formats.items() if column_format.kind == "categorical")
    return TableScan(matched_columns, InferenceOptions(parse_options, levels, formats), process)


def _get_label_column(model: FittedModel) -> str | None:
    return model.target if isinstance(model.problem, LabeledTableSpec) else None


def check_input_formats(
    model: FittedModel, columns: Mapping[str, InferredColumn], unreported: Sequence[str] = ()
) -> list[str]:
    """Reject `columns` whose unit, scale or format may differ from training's.

    Return warnings about unparsed values, except for the columns in `unreported`.
    """
    for name, column in columns.items():
        if column.format.kind == "numeric" and (unit := column.unconverted_unit):
            training_unit = f"had {column.format.unit!r}" if column.format.unit else "named no unit"
            raise ChurnlabError(
                f"{name!r} is in {unit!r} here, where the training table {training_unit}. "
                "Convert it to training's unit.",
                code="unit-mismatch",
            )
        if column.ambiguity:
            raise ChurnlabError(column.ambiguity, code="ambiguous-format")
    for feature in model.features:
        if (
            isinstance(feature, NumericEncoder)
            and feature.name in columns
            and _has_percentage_mismatch(feature, columns[feature.name])
        ):
            raise ChurnlabError(
                f"{feature.name!r} averaged {feature.mean:.3g} in training, and differs by a factor of 100 here. "
                "Use training's scale, or text with a % sign. In a workbook, a cell that shows 12% holds 0.12.",
                code="percentage-scale-mismatch",
            )
    return [
        column.unparsed_warning
        for column in columns.values()
        if column.unparsed_warning and column.name not in unreported
    ]


def _has_percentage_mismatch(feature: NumericEncoder, column: InferredColumn) -> bool:
    """Return whether a column has fractions where training had percentages, or the reverse.

    Only values that training could not have had are evidence.
    """
    magnitudes = np.abs([number for number in column.statistics.number_sample if number])
    if column.statistics.unit_counts or feature.elapsed or not magnitudes.size or not feature.cuts:
        return False
    if column.format.unit == FRACTION_UNIT:
        return int(np.count_nonzero((magnitudes > 2) & (magnitudes <= 100))) > len(magnitudes) / 2
    if magnitudes.max() > 1 or not 1 < feature.cuts[-1] <= 100:
        return False
    fraction_count = int(np.count_nonzero(magnitudes < 1))
    if column.format.unit == PERCENT:
        return fraction_count > 0
    has_integer_cuts = not np.any(np.mod(feature.cuts, 1))
    return fraction_count >= MIN_FRACTION_COUNT and (has_integer_cuts or lexicon.PERCENT.matches(feature.name))


def apply_sql_transform(
    model: FittedModel, reopen: SourceOpener, parse_options: ParseOptions, required_names: Collection[str]
) -> SourceOpener:
    """Return an opener of the table with the model's SQL transform applied.

    An expression whose input columns are absent is skipped, unless its output is in `required_names`. Rows outside
    data.where are flagged; in a purchase log they are not customers, and are dropped.
    """
    if not (transform := model.preprocessor.sql_transform):
        return reopen
    from churnlab.preprocessing.sql_transform import SqlTransformer, parse_expressions, resolve_input_columns

    source, expressions = reopen(), {}
    matched_columns: dict[str, str] = {}
    is_purchase_log = isinstance(model.problem, TransactionSpec)
    for output_name, expression in parse_expressions(transform).items():
        inputs = {
            name: match_column(name, source.names)
            for name in resolve_input_columns(expression, list(transform.formats))
        }
        missing = [name for name, source_name in inputs.items() if not source_name]
        if not missing:
            expressions[output_name] = expression
            matched_columns |= {name: source_name for name, source_name in inputs.items() if source_name}
        # Current customers have no outcome yet, so a filter on the target cannot apply to them.
        elif (output_name in required_names or is_purchase_log) and not (
            output_name == OUTSIDE_FILTER and missing == [model.target]
        ):
            raise ChurnlabError(
                f"the table lacks {format_list(map(repr, missing))}, which {expression.setting} needs. Add it.",
                code="missing-column",
            )
    formats = dict(transform.formats)
    if typed_inputs := {
        name: source_name for name, source_name in matched_columns.items() if formats[name].kind != "categorical"
    }:
        options = InferenceOptions(parse_options, trained_formats={name: formats[name] for name in typed_inputs})
        _, inferred_columns = TableScan(typed_inputs, options, _discard_batch).run(source, reopen, list)
        check_input_formats(model, inferred_columns)
        formats |= {name: column.format for name, column in inferred_columns.items()}
    transformer = SqlTransformer(
        replace(transform, formats=formats),
        expressions,
        drops_filtered_rows=is_purchase_log,
        unobserved_target=_get_label_column(model),
    )
    return lambda: transformer.transform(reopen())


def apply_scoring_transform(model: FittedModel, reopen: SourceOpener, parse_options: ParseOptions) -> SourceOpener:
    """Return an opener of the table with the filter and the derived features that scoring needs."""
    return apply_sql_transform(
        model, reopen, parse_options, [OUTSIDE_FILTER, *(feature.name for feature in model.features)]
    )


def list_filter_columns(source: TableSource) -> list[str]:
    """List the column that flags rows outside data.where, if `source` has it."""
    return [OUTSIDE_FILTER] if OUTSIDE_FILTER in source.derived_inputs else []


def _discard_batch(_: object) -> None:
    """Discard a batch, in a scan that only infers number and date formats."""
