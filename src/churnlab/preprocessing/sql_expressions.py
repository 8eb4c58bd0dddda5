"""Validation and evaluation of row-wise SQL expressions with DuckDB.

Importing DuckDB is slow, so this module is imported only when a project has an expression.
"""

import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import compress
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from churnlab.core.exceptions import ChurnlabError
from churnlab.data.row_batch import Array
from churnlab.io.arrow_types import normalize_types

DUCKDB_SETTINGS: dict[str, Any] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "ieee_floating_point_ops": False,  # so that division by zero is NULL
    "threads": 1,  # since batches are already processed in parallel
}
# DuckDB takes these two from the machine's locale. They belong to an extension, so `connect` does not accept them.
PIN_CONFIGURATION = "SET GLOBAL TimeZone = 'UTC'; SET GLOBAL Calendar = 'gregorian'; SET lock_configuration = true"
# DuckDB's own // truncates only if both operands have integer types.
TRUNCATING_DIVISION = 'CREATE MACRO "//"(dividend, divisor) AS trunc(divide(dividend, divisor))::BIGINT'
# Syntax tree nodes that give the same number for 30 and for 30.0. Any other may depend on its operands' types.
TYPE_INDEPENDENT_CLASSES = {"BETWEEN", "CASE", "COLUMN_REF", "COMPARISON", "CONJUNCTION", "OPERATOR"}
TYPE_INDEPENDENT_FUNCTIONS = {
    *("+", "-", "*", "/", "//", "%", "^", "**", "abs", "ceil", "floor", "round", "sign", "trunc"),
    *("exp", "ln", "log", "log10", "log2", "pow", "power", "sqrt", "greatest", "least", "nullif"),
}
MAX_EXACT_INTEGER = 2**53  # in a float64
FORBIDDEN_CLASSES = {
    "SUBQUERY": "a subquery, which could read other rows or a file",
    "WINDOW": "a window function",
    "STAR": "a *",
    "PARAMETER": "a parameter",
}
FORBIDDEN_FUNCTIONS_QUERY = """
    SELECT function_name, CASE
        WHEN bool_and(function_type = 'aggregate') THEN 'an aggregate function'
        WHEN bool_and(function_type LIKE 'table%') THEN 'which reads a table or a file'
        WHEN bool_and(stability <> 'CONSISTENT') OR function_name = 'age'
            OR bool_or(regexp_matches(macro_definition, 'current_|SELECT')) THEN 'which is not deterministic'
    END AS reason FROM duckdb_functions() GROUP BY function_name HAVING reason IS NOT NULL
"""
# DuckDB parses these as column references.
CURRENT_TIME_KEYWORDS = {"current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"}
MAX_MESSAGE_LENGTH = 200  # This truncates DuckDB's message, which may quote a long value.


@dataclass(frozen=True)
class SqlExpression:
    """A validated SQL expression whose value depends on one row only."""

    setting: str  # its key in params.yaml, for error messages
    sql: str  # in parentheses, exactly as validated
    columns: list[str]  # as written in the expression
    type_dependent_columns: list[str]  # those for which 30 and 30.0 may give different results, as in a cast to text
    sql_version: int  # see SqlTransform.sql_version

    @staticmethod
    def parse(setting: str, text: str, sql_version: int) -> SqlExpression:
        """Return the expression in `text`. Raise ChurnlabError unless it is row-wise and deterministic."""
        sql = f"({text}\n)"  # The line break ends any comment.
        serialized = _get_connection().execute("SELECT json_serialize_sql(?)", [f"SELECT {sql}"]).fetchall()[0][0]
        parsed = json.loads(serialized)
        if parsed["error"]:
            raise ChurnlabError(
                f"{setting} is not a valid SQL expression: {parsed['error_message']}. Correct it in params.yaml.",
                code="invalid-expression",
            )
        statement, *extra_statements = parsed["statements"]
        query = statement["node"]
        is_single_expression = len(query.get("select_list", [])) == 1 and query["from_table"]["type"] == "EMPTY"
        if extra_statements or not is_single_expression or query["where_clause"] or query["modifiers"]:
            raise ChurnlabError(
                f"{setting} must be one SQL expression, such as total / months.", code="invalid-expression"
            )
        columns = {}
        for node in _iter_nodes(query["select_list"]):
            name = ".".join(node.get("column_names", []))
            if violation := _describe_violation(node, name):
                raise ChurnlabError(
                    f"{setting} uses {violation}. Expected a deterministic function of one row.",
                    code="forbidden-expression",
                )
            if name:
                columns[name.lower()] = name
        type_dependent_columns = [
            ".".join(operand["column_names"])
            for node in filter(_is_type_dependent, _iter_nodes(query["select_list"]))
            for operand in _iter_nodes(node)
            if "column_names" in operand
        ]
        return SqlExpression(setting, sql, list(columns.values()), type_dependent_columns, sql_version)

    def evaluate(self, inputs: pa.Table, integer_columns: Collection[str], strict: bool = False) -> pa.ChunkedArray:
        """Evaluate the expression for each row of `inputs`, which has `columns`, with numbers as float64.

        In `integer_columns` each value has its own type: BIGINT if it is integral or null, and DOUBLE otherwise.
        A row that cannot be evaluated, as with the logarithm of 0, gives null, or an error if `strict`.
        """
        if not integer_columns or not len(inputs):
            return self._execute(self.sql, _cast_to_integers(inputs, integer_columns), strict)
        row_indices, results = [], []
        for indices, names in _group_by_types(inputs, integer_columns):
            rows = inputs if len(indices) == len(inputs) else inputs.take(indices)
            try:
                result = self._execute(self.sql, _cast_to_integers(rows, names), strict)
            except ChurnlabError:
                if strict:
                    raise
                # If the expression is valid for integers, as `flags & 1` is, only the fractional rows fail.
                result = pa.chunked_array([pa.nulls(len(rows), self.evaluate(rows.slice(0, 0), integer_columns).type)])
            else:
                if self.sql_version > 1 and names and result.null_count:
                    result = self._retry_as_doubles(rows, names, result)
            row_indices.append(indices)
            results.append(result)
        return _concatenate_results(results).take(np.argsort(np.concatenate(row_indices), kind="stable"))

    def _retry_as_doubles(self, rows: pa.Table, names: Collection[str], result: pa.ChunkedArray) -> pa.ChunkedArray:
        """Fill in the rows that fail with `names` as BIGINT, as with an overflow or `printf('%.2f', price)`."""
        has_failed = self._execute(f"({self.sql} IS NULL)", _cast_to_integers(rows, names)).is_null().to_numpy()
        if not has_failed.any():
            return result
        try:
            retried = self._execute(self.sql, rows.filter(has_failed))
        except ChurnlabError:  # The expression is valid for integers only.
            return result
        indices = np.where(has_failed, len(rows) + has_failed.cumsum() - 1, np.arange(len(rows)))
        return _concatenate_results([result, retried]).take(indices)

    def _execute(self, sql: str, inputs: pa.Table, strict: bool = False) -> pa.ChunkedArray:
        with _get_connection(self.sql_version).cursor() as connection:
            connection.register("customer", inputs)
            try:
                result = (
                    connection.sql(f"SELECT {'' if strict else 'try'}{sql} FROM customer").to_arrow_table().column(0)
                )
            except duckdb.Error as error:
                raise self._make_evaluation_error(error, inputs) from None
        if len(result) != len(inputs) or pa.types.is_nested(result.type) or pa.types.is_interval(result.type):
            raise ChurnlabError(
                f"{self.setting} must return one number, string or date for each row.", code="non-scalar-expression"
            )
        return result

    def _make_evaluation_error(self, error: duckdb.Error, inputs: pa.Table) -> ChurnlabError:
        reason = str(error).splitlines()[0].partition("Error: ")[2][:MAX_MESSAGE_LENGTH].rstrip(".!")
        type_names = {pa.string(): "text", pa.date32(): "a date"}
        column_types = "".join(f" {name} is {type_names.get(inputs[name].type, 'a number')}." for name in self.columns)
        return ChurnlabError(f"{self.setting} cannot be evaluated: {reason}.{column_types}", code="expression-failed")


def _group_by_types(inputs: pa.Table, names: Collection[str]) -> Iterator[tuple[Array, list[str]]]:
    """Yield the indices of rows that have the same types, and which of `names` are integral or null in them."""
    numbers = np.array([inputs[name].fill_null(0).to_numpy() for name in names])
    is_integral = (numbers == np.trunc(numbers)) & (np.abs(numbers) <= MAX_EXACT_INTEGER)
    order = np.lexsort(is_integral)
    starts = np.flatnonzero(np.diff(is_integral[:, order]).any(axis=0)) + 1
    for indices in np.split(order, starts):
        yield indices, list(compress(names, is_integral[:, indices[0]]))


def _cast_to_integers(inputs: pa.Table, names: Collection[str]) -> pa.Table:
    return inputs.cast(
        pa.schema(field.with_type(pa.int64()) if field.name in names else field for field in inputs.schema)
    )


def _concatenate_results(results: Sequence[pa.ChunkedArray]) -> pa.ChunkedArray:
    """Join the results of row groups. Their types differ only if they are numeric, and then become float64."""
    if len({result.type for result in results}) > 1:
        results = [normalize_types(pa.table({"": result}))[0].cast(pa.float64(), safe=False) for result in results]
    return pa.chunked_array([chunk for result in results for chunk in result.chunks], results[0].type)


def _is_type_dependent(node: dict) -> bool:
    if node.get("class") == "FUNCTION":
        return node["function_name"].lower() not in TYPE_INDEPENDENT_FUNCTIONS
    return "class" in node and node["class"] not in TYPE_INDEPENDENT_CLASSES


@cache
def _get_connection(sql_version: int = 1) -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(config=DUCKDB_SETTINGS).execute(PIN_CONFIGURATION)
    return connection.execute(TRUNCATING_DIVISION) if sql_version > 1 else connection


@cache
def _get_forbidden_functions() -> dict[str, str]:
    return dict(_get_connection().execute(FORBIDDEN_FUNCTIONS_QUERY).fetchall())


def _iter_nodes(tree: Any) -> Iterator[dict]:
    if isinstance(tree, dict):
        yield tree
        tree = list(tree.values())
    if isinstance(tree, Sequence) and not isinstance(tree, str):
        for child in tree:
            yield from _iter_nodes(child)


def _describe_violation(node: dict, column: str) -> str | None:
    """Return what is forbidden in the syntax tree's `node`, or None. `column` is the column that it refers to."""
    if node.get("class") in FORBIDDEN_CLASSES:
        return FORBIDDEN_CLASSES[node["class"]]
    if column.lower() in CURRENT_TIME_KEYWORDS:
        return f"{column}, which is not deterministic"
    function = node.get("function_name", "").lower()
    reason = _get_forbidden_functions().get(function)
    return f"{function}(), {reason}" if reason else None
