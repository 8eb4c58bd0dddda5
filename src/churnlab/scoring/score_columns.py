"""The columns of a file of scores."""

from collections.abc import Sequence

from churnlab.data.name_matching import to_column_key
from churnlab.data.schema import OUTSIDE_FILTER

ROW = "row"  # the first column, where the table has no id
RANK, CONTROL = "rank", "control"
PROBABILITY, PREDICTION = "probability", "prediction"
REASONS = ["reason_1", "reason_2", "reason_3"]
VALUE, GAIN = "customer_value", "expected_gain"
ALREADY_LEFT = "already_left"
AS_OF, HORIZON, MODEL = "as_of", "horizon_days", "model"

REQUIRED = [PROBABILITY, PREDICTION, *REASONS]
ALL_COLUMNS = [RANK, CONTROL, *REQUIRED, VALUE, GAIN, ALREADY_LEFT, OUTSIDE_FILTER, AS_OF, HORIZON, MODEL]


def to_output_name(name: str) -> str:
    """Return the name of one of the user's columns in a score file, which must differ from the score columns'."""
    return f"{name} (kept)" if to_column_key(name) in map(to_column_key, ALL_COLUMNS) else name


def is_score_header(header: Sequence[str], kept: Sequence[str]) -> bool:
    """Whether `header` has the score columns after its id, and no others except `kept`."""
    allowed = {to_column_key(name) for name in (*ALL_COLUMNS, *map(to_output_name, kept))}
    return set(REQUIRED) <= set(header) and all(to_column_key(name) in allowed for name in header[1:])
