"""Benchmark fetching from PostgreSQL. It starts a temporary server, so PostgreSQL must be installed."""

import os
import sys
from pathlib import Path

from harness import LARGE_ROW_COUNT, build_comparison_row, measure_command
from pyarrow import csv

from churnlab.io.database import fetch_query_result

sys.path.append(str(Path(__file__).parents[1] / "tests"))

import postgresql

QUERY = "select * from customers"
# Built from the imported function, so that moving or renaming it fails on import.
CHURNLAB_SCRIPT = f"""import pathlib, {fetch_query_result.__module__}
{fetch_query_result.__module__}.{fetch_query_result.__name__}({QUERY!r}, pathlib.Path('result.parquet'))"""
PANDAS_SCRIPT = f"""import os, pandas
pandas.read_sql({QUERY!r}, os.environ['CHURNLAB_DATABASE'].replace('postgresql:', 'postgresql+psycopg:'))"""


def measure_database_fetch(context):
    """Compare fetching a query's result with `pandas.read_sql`, at two table sizes."""
    yield ["Telco from PostgreSQL", "churnlab, s", "read_sql, s", "Times faster", "churnlab, GB", "read_sql, GB"]
    with postgresql.start_server() as url:
        os.environ["CHURNLAB_DATABASE"] = url
        table = csv.read_csv(context.prepare_table("Telco", LARGE_ROW_COUNT))
        for row_count in (LARGE_ROW_COUNT // 4, LARGE_ROW_COUNT):
            postgresql.load_table(url, "customers", table[:row_count])
            usage, peer_usage = (
                measure_command(context.work_directory, "python", "-c", script, repeat_count=2)
                for script in (CHURNLAB_SCRIPT, PANDAS_SCRIPT)
            )
            yield build_comparison_row(row_count, usage, peer_usage)
