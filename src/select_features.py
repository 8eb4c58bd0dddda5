"""Stage 2: read the table, and decide what each column is."""

from pathlib import Path

from churnlab.core import paths
from churnlab.core.config import load_params
from churnlab.core.filesystem import load_typed, write_csv
from churnlab.core.source_metadata import SourceMetadata
from churnlab.core.terminal import print_message, print_warning, run_as_program, skip_pandas_import
from churnlab.datasets.problem_selection import build_training_set_from_file, find_start_and_end_columns
from churnlab.datasets.training_summary import describe_training_set


def main() -> None:
    params, table = load_params(paths.PARAMS), Path(load_typed(paths.SOURCE, SourceMetadata).path)
    selection = build_training_set_from_file(table, list(map(Path, params.history.events)), params, paths.TABLE)
    rows = (
        {
            "column": column.name,
            "role": column.role,
            "reason": column.screening.description,
            "detector": column.screening.detector,
            "statistic": column.screening.statistic,
            "threshold": column.screening.threshold,
        }
        for column in selection.schema.columns
    )
    write_csv(paths.REPORTS / "columns.csv", rows)
    print_message("\n".join(describe_training_set(selection)))
    for warning in selection.warnings:
        print_warning(warning)
    if dates := find_start_and_end_columns(selection):
        print_warning(
            f"this table also says when customers came and went. To learn who leaves next, and not who has left, "
            f"set data.target to {dates.end!r} and history.start to {dates.start!r} in params.yaml."
        )


if __name__ == "__main__":
    with run_as_program():
        skip_pandas_import()
        main()
