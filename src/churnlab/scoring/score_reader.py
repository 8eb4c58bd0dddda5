"""Reading a score file back, also after a spreadsheet has saved it."""

from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from churnlab.core.config import ParseOptions
from churnlab.core.exceptions import ChurnlabError
from churnlab.core.filesystem import FORMULA_PATTERN
from churnlab.core.text import format_list
from churnlab.data.column_format import FRACTION_UNIT, ColumnFormat
from churnlab.data.name_matching import match_columns
from churnlab.data.row_batch import Array, RowBatch
from churnlab.data.schema import OUTSIDE_FILTER
from churnlab.datasets.customer_index import hash_ids
from churnlab.io.formats import open_table
from churnlab.io.scan import TableScan
from churnlab.io.type_inference import InferenceOptions
from churnlab.scoring.call_list import RowIdentities
from churnlab.scoring.score_columns import (
    ALREADY_LEFT,
    AS_OF,
    CONTROL,
    HORIZON,
    MODEL,
    PREDICTION,
    PROBABILITY,
    RANK,
    VALUE,
    to_output_name,
)
from churnlab.screening.table_screening import check_ambiguities

NUMERIC_COLUMNS = [RANK, CONTROL, PREDICTION, VALUE, ALREADY_LEFT, HORIZON, OUTSIDE_FILTER]
FORMATS = dict.fromkeys(NUMERIC_COLUMNS, ColumnFormat("numeric")) | {
    PROBABILITY: ColumnFormat("numeric", unit=FRACTION_UNIT),
    AS_OF: ColumnFormat("date"),
}


@dataclass(frozen=True)
class ScoreFile:
    """Earlier scores, with only each customer's newest row."""

    keys: Array  # hashes of the ids
    batch: RowBatch  # those of the score columns that the file has
    is_escaped: bool = False  # whether any id lost a leading apostrophe

    @staticmethod
    def read(path: Path, id_name: str, parse_options: ParseOptions, unescape: bool = True) -> ScoreFile:
        """Read the file at `path`. With `unescape`, ids lose the apostrophe that a CSV file puts before a formula."""
        id_column = to_output_name(id_name)
        batch = _read_batch(path, id_column, parse_options)
        if OUTSIDE_FILTER in batch.columns:
            batch = batch.take(batch.get_numeric(OUTSIDE_FILTER) != 1)
        ids = batch.get_categorical(id_column)
        levels = pa.array(ids.levels, pa.string())
        is_escaped = pc.and_(pc.starts_with(levels, "'"), pc.match_substring_regex(levels, FORMULA_PATTERN))
        if unescape:
            levels = pc.if_else(is_escaped, pc.utf8_slice_codeunits(levels, 1), levels)
        all_rows = ScoreFile(hash_ids(levels).take(ids.codes), batch)
        all_rows._check_values(path)
        is_newest = RowIdentities(all_rows.keys, all_rows.get_numeric(AS_OF), all_rows.has_churned).find_newest()
        return ScoreFile(all_rows.keys[is_newest], batch.take(is_newest), unescape and pc.any(is_escaped).as_py())

    def _check_values(self, path: Path) -> None:
        risks, is_assigned = self.get_numeric(PROBABILITY), np.isin(self.get_numeric(CONTROL), (0, 1))
        for name, is_valid, expected in [
            (PROBABILITY, (risks >= 0) & (risks <= 1), "a number from 0 to 1"),
            (CONTROL, is_assigned | self.has_churned, "0 or 1"),
        ]:
            if self.has_column(name) and not is_valid.all():
                raise ChurnlabError(
                    f"{path} has a {name} of {self.get_numeric(name)[~is_valid][0]:g}; expected {expected}. "
                    "Use that column as it was written.",
                    code="invalid-score-value",
                )

    def has_column(self, name: str) -> bool:
        return name in self.batch.columns

    def get_numeric(self, name: str) -> Array:
        """Return a column's values, or NaN if the file lacks it."""
        return self.batch.get_numeric(name) if self.has_column(name) else np.full(self.batch.size, np.nan)

    @property
    def has_churned(self) -> Array:
        """Whether the scored table already showed each customer as churned."""
        return self.get_numeric(ALREADY_LEFT) == 1

    @property
    def horizon(self) -> int | None:
        horizon = _get_single_value(HORIZON, np.unique(self.get_numeric(HORIZON)).tolist())
        return None if horizon is None or np.isnan(horizon) else int(horizon)

    @property
    def model_name(self) -> str | None:
        levels = self.batch.get_categorical(MODEL).levels if self.has_column(MODEL) else []
        return _get_single_value(MODEL, [name for name in levels if name])


def _read_batch(path: Path, id_column: str, parse_options: ParseOptions) -> RowBatch:
    reopen = partial(open_table, path, [PROBABILITY, id_column])
    source = reopen()
    columns = match_columns([id_column, MODEL, *FORMATS], source.names)
    if missing := [name for name in (id_column, PROBABILITY) if name not in columns]:
        raise ChurnlabError(
            f"{path} has no column {format_list(missing)}. Expected a file that `churnlab score` wrote.",
            code="missing-score-column",
        )
    options = InferenceOptions(ParseOptions(dates=parse_options.dates), frozenset([id_column, MODEL]), FORMATS)
    try:
        batches, inferred_columns = TableScan(columns, options, attrgetter("batch")).run(source, reopen, list)
    except ChurnlabError as error:
        raise ChurnlabError(f"the scores in {path} cannot be read: {error}", code="unreadable-scores") from None
    check_ambiguities(column.ambiguity for column in inferred_columns.values())
    return RowBatch.concat(batches)


def _get_single_value[T](name: str, distinct_values: list[T]) -> T | None:
    if len(distinct_values) > 1:
        raise ChurnlabError(
            f"the scores have {len(distinct_values)} values of {name}; expected one. Review one file at a time.",
            code="mixed-scores",
        )
    return distinct_values[0] if distinct_values else None
