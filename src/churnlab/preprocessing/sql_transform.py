"""Application of features.derived and data.where to a table source, one batch at a time."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from churnlab.core.exceptions import ChurnlabError
from churnlab.data.name_matching import find_column, match_column, normalize_text, to_level_key
from churnlab.data.parallel import Chunk
from churnlab.data.row_batch import CategoricalArray, ColumnValues, mask_values
from churnlab.data.schema import OUTSIDE_FILTER, SqlTransform
from churnlab.io.arrow_types import normalize_types
from churnlab.io.column_parsing import parse_column, to_categorical
from churnlab.io.table_source import TableSource
from churnlab.preprocessing.sql_expressions import SqlExpression

MIN_CALENDAR_DAY, MAX_CALENDAR_DAY = -719_162, 2_932_896  # 0001-01-01 and 9999-12-31, in days since 1970


def parse_expressions(sql_transform: SqlTransform) -> dict[str, SqlExpression]:
    """Return the validated expressions by output column. The output of data.where is OUTSIDE_FILTER."""
    parse = partial(SqlExpression.parse, sql_version=sql_transform.sql_version)
    expressions = {name: parse(f"features.derived.{name}", text) for name, text in sql_transform.derived.items()}
    if sql_transform.where:
        expressions[OUTSIDE_FILTER] = parse("data.where", sql_transform.where)
    return expressions


def resolve_input_columns(expression: SqlExpression, names: Sequence[str]) -> list[str]:
    """Return the element of `names` that matches each of the expression's columns, or raise ChurnlabError."""
    return [find_column(column, names, expression.setting) for column in expression.columns]


@dataclass(frozen=True)
class SqlTransformer:
    """Adds the derived columns to a table, and applies its filter.

    Attributes
    ----------
    sql_transform : SqlTransform
        The fitted formats and levels of the input columns.
    expressions : mapping of str to SqlExpression
        The expressions to evaluate, by output column.
    drops_filtered_rows : bool
        Whether rows that fail data.where are dropped. Otherwise they are flagged in the column OUTSIDE_FILTER.
    unobserved_target : str, optional
        The target column, when scoring. If data.where uses it, a row in which it is missing passes the filter.
    """

    sql_transform: SqlTransform
    expressions: Mapping[str, SqlExpression]
    drops_filtered_rows: bool
    unobserved_target: str | None = None

    def transform(self, source: TableSource) -> TableSource:
        """Return the lazily transformed `source`. A derived column that it already has is recomputed."""
        retained_names = [
            name for name in source.names if not any(match_column(name, [output]) for output in self.expressions)
        ]
        output_names = [name for name in self.expressions if name != OUTSIDE_FILTER or not self.drops_filtered_rows]
        chunks = (partial(self._transform_chunk, retained_names, chunk) for chunk in source.chunks)
        derived_inputs = {name: resolve_input_columns(self.expressions[name], source.names) for name in output_names}
        return replace(source, names=[*retained_names, *output_names], chunks=chunks, derived_inputs=derived_inputs)

    def evaluate(
        self, output_name: str, columns: Mapping[str, ColumnValues], row_count: int, strict: bool = False
    ) -> pa.ChunkedArray:
        """Return the values of the expression for `output_name`, computed from the parsed `columns`.

        The value of OUTSIDE_FILTER is 1 for a row that fails data.where, and 0 otherwise. If `strict`, a row that
        cannot be evaluated raises ChurnlabError instead of giving null.
        """
        expression = self.expressions[output_name]
        names = dict(
            zip(expression.columns, resolve_input_columns(expression, list(self.sql_transform.formats)), strict=True)
        )
        inputs = {sql_name: self._to_sql_input(name, columns[name]) for sql_name, name in names.items()}
        integer_columns = [sql_name for sql_name, name in names.items() if name in self.sql_transform.integer_columns]
        values = expression.evaluate(pa.table(inputs or {"row": np.arange(row_count)}), integer_columns, strict)
        if output_name != OUTSIDE_FILTER:
            return normalize_types(pa.table([values], [output_name]))[output_name]
        if values.type != pa.bool_():
            raise ChurnlabError(
                f"data.where returns {values.type}; expected a boolean, as in region = 'North' or autopay = true.",
                code="non-boolean-condition",
            )
        is_inside = values.fill_null(False)
        for sql_name, name in names.items():
            if name == self.unobserved_target:
                is_inside = pc.or_(is_inside, inputs[sql_name].is_null())
        return pc.invert(is_inside).cast(pa.int8())

    def _transform_chunk(self, retained_names: list[str], chunk: Chunk[pa.Table]) -> Iterator[pa.Table]:
        for cells in chunk():
            columns = {name: self._parse_input(name, cells) for name in self._input_names}
            outputs = {name: self.evaluate(name, columns, len(cells)) for name in self.expressions}
            is_outside = outputs.pop(OUTSIDE_FILTER, None) if self.drops_filtered_rows else None
            cells = pa.table([*cells.select(retained_names).columns, *outputs.values()], [*retained_names, *outputs])
            if is_outside is not None:
                cells = cells.filter(pc.equal(is_outside, 0))
            if len(cells):
                yield cells

    @property
    def _input_names(self) -> set[str]:
        names = list(self.sql_transform.formats)
        return {name for expression in self.expressions.values() for name in resolve_input_columns(expression, names)}

    def _parse_input(self, name: str, cells: pa.Table) -> ColumnValues:
        column, column_format = cells[match_column(name, cells.column_names)], self.sql_transform.formats[name]
        return (
            to_categorical(column)
            if column_format.kind == "categorical"
            else parse_column(name, column, column_format)[0]
        )

    def _to_sql_input(self, name: str, values: ColumnValues) -> pa.Array:
        """Convert missing and sentinel values to null, and each known level to its form in training."""
        if isinstance(values, CategoricalArray):
            level_by_key: dict[str, str | None] = {
                to_level_key(level): level for level in self.sql_transform.levels.get(name, [])
            }
            level_by_key[""] = None
            levels = [level_by_key.get(to_level_key(str(level)), normalize_text(str(level))) for level in values.levels]
            return pa.array(levels, pa.string()).take(values.codes)
        column_format = self.sql_transform.formats[name]
        numbers = mask_values(np.asarray(values, float), column_format.sentinels)
        if column_format.kind == "numeric":
            return pa.array(numbers, mask=np.isnan(numbers))
        days = np.nan_to_num(np.floor(numbers)).clip(MIN_CALENDAR_DAY, MAX_CALENDAR_DAY).astype(np.int32)
        return pa.array(days, mask=np.isnan(numbers)).view(pa.date32())
