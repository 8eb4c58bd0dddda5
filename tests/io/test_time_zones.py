"""A timestamp belongs to its local calendar day."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from logged_business import LOG, TABLE, load_snapshots, run_pipeline
from support import Project, raises_error

from churnlab.data.column_format import ColumnFormat
from churnlab.io import column_parsing
from churnlab.io.column_parsing import parse_column, to_strings
from churnlab.io.dataframe import DataFrameAdapter
from churnlab.io.formats import open_table
from churnlab.io.scan import read_first_batch

NAMED_ZONES = ["Europe/Berlin", "America/Los_Angeles", "Pacific/Auckland", "UTC"]
ZONES = [*NAMED_ZONES, "+05:30", "-08:00"]
LOCAL_TIMES = pd.Series(
    pd.to_datetime(["2024-03-01 00:00", "2024-03-31 23:30", "2024-07-01 00:00", "2045-07-01 00:00", None])
)
EXPECTED_DAYS = ((LOCAL_TIMES - pd.Timestamp(0)) / pd.Timedelta(days=1)).to_numpy()


def convert_column(table):
    return DataFrameAdapter(table).to_arrow(["at"])["at"]


def read_days(cells):
    return parse_column("at", cells, ColumnFormat("date"))[0]


def format_iso(timestamps):
    return timestamps.map(pd.Timestamp.isoformat, na_action="ignore")


@pytest.mark.parametrize("zone", ZONES)
@pytest.mark.parametrize("unit", ["ms", "ns"])
def test_zoned_timestamps_equal_naive_ones_as_days_and_as_text(tmp_path, zone, unit):
    naive = LOCAL_TIMES.dt.as_unit(unit).to_frame("at")
    zoned = naive.assign(at=naive["at"].dt.tz_localize(zone))
    zoned.to_parquet(tmp_path / "table.parquet")
    tables = [zoned, zoned.astype("category"), pa.table(zoned)]
    if zone in NAMED_ZONES:  # polars has no fixed offsets
        tables.append(pl.from_pandas(zoned))
    stored = read_first_batch(open_table(tmp_path / "table.parquet", [], "auto"))["at"]
    for cells in (stored, *map(convert_column, tables)):
        np.testing.assert_allclose(read_days(cells), EXPECTED_DAYS, rtol=1e-12)
        assert to_strings(cells) == to_strings(convert_column(naive))


def test_each_python_datetime_keeps_its_own_offset():
    texts = ["2024-03-01T00:00+01:00", "2024-03-31T23:30-08:00", "2024-07-01T00:00+02:00", "2045-07-01", None]
    table = pd.DataFrame({"at": [text and pd.Timestamp(text).to_pydatetime() for text in texts]})
    np.testing.assert_allclose(read_days(convert_column(table)), EXPECTED_DAYS, rtol=1e-12)


@pytest.mark.parametrize("zone", ZONES)
@pytest.mark.parametrize("disabled_parser", ["_parse_by_cast", "_parse_by_level"])
def test_both_text_parsers_keep_the_local_time(monkeypatch, zone, disabled_parser):
    monkeypatch.setattr(column_parsing, disabled_parser, lambda *_: None)
    zoned = LOCAL_TIMES.dt.tz_localize(zone)
    for texts in (format_iso(zoned), zoned.dt.strftime("%Y-%m-%d %H:%M:%S.%f%z")):
        np.testing.assert_allclose(read_days(convert_column(texts.to_frame("at"))), EXPECTED_DAYS, rtol=1e-12)


@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/New_York"])
def test_unix_time_zero_stays_a_sentinel_value(zone):
    epoch = pd.Series([pd.Timestamp(0, tz=zone)])
    for values in (epoch, format_iso(epoch), epoch.dt.strftime("%d %b %Y %H:%M %z")):
        assert read_days(convert_column(values.to_frame("at"))).tolist() == [0]


def test_an_unknown_time_zone_is_named():
    with raises_error("unknown-time-zone", match=r"'at'.*'Europe/Nowhere'"):
        convert_column(pa.table({"at": pa.array([1], pa.timestamp("s", "Europe/Nowhere"))}))


@pytest.mark.slow
@pytest.mark.parametrize(("zone", "hour"), [("Europe/Berlin", 0), ("America/Los_Angeles", 23)])
def test_offsets_in_records_and_logs_change_no_snapshot(tmp_path, zone, hour):
    def build_snapshots(name, zone):
        def localize(days):
            return format_iso((days + pd.Timedelta(hours=hour)).dt.tz_localize(zone))

        table = TABLE.assign(joined=localize(TABLE.joined), cancelled=localize(TABLE.cancelled))
        return load_snapshots(
            run_pipeline(Project.create_bare(tmp_path / name), LOG.assign(at=localize(LOG["at"])), table=table)
        )

    pd.testing.assert_frame_equal(build_snapshots("zoned", zone), build_snapshots("naive", None))
