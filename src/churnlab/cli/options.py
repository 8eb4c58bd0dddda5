"""Option types and helpers that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

Encoding = Annotated[str | None, Option(metavar="NAME", help="The file's encoding, such as cp1250.")]
Decimal = Annotated[str | None, Option(metavar="point|comma", help="The decimal separator, if ambiguous.")]
Dates = Annotated[str | None, Option(metavar="day-first|month-first", help="The date order, if ambiguous.")]
AsOf = Annotated[str | None, Option(metavar="DATE", help="The date that the table describes, such as 2024-12-31.")]
Query = Annotated[str | None, Option(metavar="SQL", help="A query for the database in $CHURNLAB_DATABASE.")]
Fresh = Annotated[bool, Option("--fresh", help="Run the project's data.query again and use its result.")]
Events = Annotated[list[Path] | None, Option(metavar="FILE", help="An event log. May repeat.")]
AllowShift = Annotated[bool, Option("--allow-shift", help="Accept data that has drifted far from the training data.")]


def drop_unset(**options: object) -> dict:
    """Return the options whose value is not None."""
    return {name: value for name, value in options.items() if value is not None}
