"""The problem type is detected from the target column, and detection consumes no rows."""

from functools import partial

import pyarrow as pa
import pytest

from churnlab.core.config import DataParams, Params
from churnlab.datasets.labeled_table import LabeledTable
from churnlab.datasets.problem_selection import detect_problem_type
from churnlab.datasets.subscriptions import Subscriptions
from churnlab.io.dataframe import to_table_source
from churnlab.io.table_source import MAX_BATCH_ROWS

END_DATES = [f"2024-01-{day:02}" for day in range(1, 29)]


@pytest.mark.parametrize("active_count", [1, MAX_BATCH_ROWS], ids=["first batch", "later batch"])
@pytest.mark.parametrize(
    ("active_value", "churned_values", "expected_type"),
    [("", END_DATES, Subscriptions), ("active", END_DATES, Subscriptions), ("no", ["yes"], LabeledTable)],
)
def test_the_type_is_detected_in_any_batch(active_count, active_value, churned_values, expected_type):
    table = pa.table({"cancelled": [active_value] * active_count + churned_values})
    problem_type, source = detect_problem_type(
        partial(to_table_source, table), Params(data=DataParams(target="cancelled"))
    )
    assert problem_type is expected_type
    assert sum(len(cells) for chunk in source.chunks for cells in chunk()) == len(table)
