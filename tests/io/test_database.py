"""data.query, on SQLite and on a real PostgreSQL server."""

import json
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import postgresql
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import LINEAR_SETTINGS, SAMPLE, Project, get_public_path, raises_error

from churnlab import synthetic
from churnlab.core.exceptions import ChurnlabError
from churnlab.io import database as database_module
from churnlab.io.database import fetch_query_result

pytestmark = pytest.mark.slow

DISCONNECT_CONDITION = "i = 900000 and pg_terminate_backend(pg_backend_pid())"
CUSTOMERS = pd.read_csv(SAMPLE, keep_default_na=False, na_values=[""])


@pytest.fixture(scope="module")
def server():
    if not postgresql.find_bin_directory():
        pytest.skip("install PostgreSQL (its initdb and pg_ctl) to test data.query on a real server")
    with postgresql.start_server() as url:
        yield url


class Database:
    def __init__(self, url):
        self.url = url

    def load(self, name, table):
        if self.url.startswith("postgresql"):
            return postgresql.load_table(self.url, name, pa.Table.from_pandas(table, preserve_index=False))
        with closing(sqlite3.connect(self.url.removeprefix("sqlite:///"))) as connection:
            return table.to_sql(name, connection, index=False, if_exists="replace")


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request, tmp_path, monkeypatch):
    is_sqlite = request.param == "sqlite"
    database = Database(f"sqlite:///{tmp_path}/crm file.db" if is_sqlite else request.getfixturevalue("server"))
    monkeypatch.setenv("CHURNLAB_DATABASE", database.url)
    database.load("customers", CUSTOMERS)
    return database


def test_a_query_gives_the_same_loss_as_the_csv_file(database, project):
    """Rows are sorted by their first column, so a file in that order gives identical folds."""
    table = pd.read_csv(get_public_path("Telco-Customer-Churn.csv"))
    database.load("telco", table)
    original_order_cv = project.run(table, {"data.target": "Churn"}).findings["cv"]
    sorted_cv = project.run(table.sort_values("customerID")).findings["cv"]
    fetched_cv = project.run(table[:0], {"data.query": "select * from telco; -- all of it"}).findings["cv"]
    assert fetched_cv == sorted_cv
    assert fetched_cv["log_loss"] == pytest.approx(original_order_cv["log_loss"], abs=0.005)


def test_the_file_is_independent_of_row_order_and_keeps_types(database, tmp_path):
    columns = "region, age, monthly_charge, satisfaction"
    fetch_query_result(f"select {columns} from customers order by age -- a comment", tmp_path / "up")
    fetch_query_result(f"select {columns} from customers order by monthly_charge desc", tmp_path / "down")
    assert (tmp_path / "up").read_bytes() == (tmp_path / "down").read_bytes()
    result = pq.read_table(tmp_path / "up")
    assert result.schema.types == [pa.string(), pa.int64(), pa.float64(), pa.float64()]
    assert len(result) == 4000
    assert result["satisfaction"].null_count == CUSTOMERS.satisfaction.isna().sum()


@pytest.mark.parametrize(
    ("query", "code", "pattern"),
    [
        ("selec * from customers", "query-failed", "syntax error"),
        ("select agee from customers", "query-failed", "agee"),
        ("""select age from customers where "regoin" != 'North'""", "query-failed", "regoin"),
        ("select * from customers where age < 0", "empty-query-result", None),
        ("delete from customers returning *", "query-failed", "SELECT"),
        ("with gone as (delete from customers returning *) select * from gone", "query-failed", "SELECT"),
    ],
)
def test_an_invalid_query_is_a_short_error_and_changes_nothing(database, tmp_path, query, code, pattern):
    with raises_error(code, match=pattern):
        fetch_query_result(query, tmp_path / "out/table")
    assert not list(tmp_path.glob("out/*"))
    fetch_query_result("select age from customers", tmp_path / "table")
    assert len(pq.read_table(tmp_path / "table")) == 4000


def test_quotes_in_names_and_in_text_are_kept(database, tmp_path):
    fetch_query_result(
        """select "age" as "in years", 'a "b"' as quoted from customers -- it's "all" """, tmp_path / "table"
    )
    assert pq.read_table(tmp_path / "table").to_pylist()[0] == {"in years": CUSTOMERS.age.min(), "quoted": 'a "b"'}


@pytest.mark.parametrize("sql_type", ["date", "timestamp", "timestamptz"])
def test_an_infinite_date_is_missing(server, tmp_path, monkeypatch, sql_type):
    monkeypatch.setenv("CHURNLAB_DATABASE", server)
    ends = "(1, 'infinity'), (2, '-infinity'), (3, null), (4, '1950-06-15'), (5, '9999-06-15')"
    fetch_query_result(f"select i, ends::{sql_type} from (values {ends}) as t(i, ends)", tmp_path / "table")
    years = [day and day.year for day in pq.read_table(tmp_path / "table")["ends"].to_pylist()]
    assert years == [None, None, None, 1950, 9999]


def test_a_sqlite_column_may_change_type_after_the_first_batch(tmp_path, monkeypatch):
    sqlite3.connect(tmp_path / "empty.db").execute("create table t (x)").connection.close()
    monkeypatch.setenv("CHURNLAB_DATABASE", str(tmp_path / "empty.db"))
    sequence_cte = "with recursive n(i) as (select 1 union all select i + 1 from n where i < 70000)"
    fetch_query_result(
        f"{sequence_cte} select i, iif(i = 70000, 0.5, i) a, iif(i = 70000, 'x', nullif(i, 1) + 123456.78) b from n",
        tmp_path / "table",
    )
    rows = pq.read_table(tmp_path / "table").to_pylist()
    assert rows[1]["b"] == "123458.78"
    assert (len(rows), rows[0], rows[-1]) == (70_000, {"i": 1, "a": 1, "b": None}, {"i": 70_000, "a": 0.5, "b": "x"})


def test_postgresql_specific_types_are_converted(server, monkeypatch, project):
    monkeypatch.setenv("CHURNLAB_DATABASE", server)
    query = """select md5(i::text)::uuid as customer_id, (i * 7 % 100 / 4.0)::numeric(8, 2) as price,
        i % 3 = 0 as paper, date '2024-01-01' + i * 13 % 300 as signup,
        timestamptz '2024-06-01' + i * 17 % 90 * interval '1 day' as last_login,
        i * 11 % 40 * interval '1 day' as waited,
        '{"a": 1}'::jsonb as extra, array[i] as tags, i * i % 7 < 2 as churn
        from generate_series(1, 500) i"""
    features = project.read(CUSTOMERS[:0], {"data.query": query})
    assert project.roles["customer_id"] == "id"
    assert set(features) == {"price", "paper", "signup", "last_login", "waited", "churn"}
    assert (features.price.max(), features.signup.min(), features.waited.max()) == (24.75, 19723, 39)


@pytest.mark.parametrize(
    ("url_replacement", "query", "code", "pattern"),
    [
        ((postgresql.PASSWORD, "wr0ng-word"), "select 1", "database-connection-failed", "authentication"),
        (("/postgres", "/elsewhere"), "select 1", "database-connection-failed", "does not exist"),
        (("postgresql://", "mysql://"), "select 1", "unsupported-database", None),
        ((postgresql.PASSWORD, "50%zz"), "select 1", "database-connection-failed", "postgresql://USER"),
        (("", ""), "select lo_create(0), setval(0, 1)", "query-failed", None),
        (
            ("", ""),
            f"select md5(i::text), {DISCONNECT_CONDITION} from generate_series(1, 2000000) i",
            "database-connection-lost",
            None,
        ),
    ],
)
def test_no_error_includes_the_url(server, monkeypatch, tmp_path, url_replacement, query, code, pattern):
    monkeypatch.setenv("CHURNLAB_DATABASE", server.replace(*url_replacement))
    with raises_error(code, match=pattern) as raised:
        fetch_query_result(query, tmp_path / "table")
    assert not any(part in str(raised.value) for part in ("-word", "zz", "analyst", "127.0"))
    assert not list(tmp_path.iterdir())


def test_money_is_not_in_cents(server, monkeypatch, tmp_path):
    monkeypatch.setenv("CHURNLAB_DATABASE", server)
    fetch_query_result("select 12.34::money as fee", tmp_path / "table")
    assert pq.read_table(tmp_path / "table").to_pylist() == [{"fee": 12.34}]


def fetch_rows(query, directory):
    fetch_query_result(query, directory / "table")
    return pq.read_table(directory / "table").to_pylist()


def test_money_has_the_scale_of_the_servers_locale(monkeypatch, tmp_path):
    if not postgresql.find_bin_directory():
        pytest.skip("PostgreSQL is not installed")
    amounts = {"ja_JP": 4980, "ar_KW": 4.985}
    with postgresql.start_server(locales=amounts) as url:
        for locale, amount in amounts.items():
            monkeypatch.setenv("CHURNLAB_DATABASE", f"{url}?options=-c%20lc_monetary%3D{locale}.UTF-8")
            try:
                fetch_rows("select 1 as x", tmp_path)
            except ChurnlabError:
                pytest.skip(f"the locale {locale} cannot be compiled")
            assert fetch_rows(f"select {amount}::money as fee", tmp_path) == [{"fee": amount}]


def test_text_is_utf8_in_any_database_encoding(server, monkeypatch, tmp_path):
    postgresql.execute_statement(server, "create database latin encoding 'LATIN1' locale 'C' template template0")
    url = server.removesuffix("postgres") + "latin"
    postgresql.execute_statement(
        url, "create table t as select 'M' || chr(252) || 'nchen' city union select 'K' || chr(246)"
    )
    monkeypatch.setenv("PGCLIENTENCODING", "LATIN1")
    for parameters in ("", "?client_encoding=LATIN1", "?options=-c%20client_encoding%3DLATIN1"):
        monkeypatch.setenv("CHURNLAB_DATABASE", url + parameters)
        assert fetch_rows("select city as städte from t where city <> 'München'", tmp_path) == [{"städte": "Kö"}]


@pytest.mark.parametrize(
    ("variable", "parameters", "zone"),
    [
        ("Europe/Berlin", "", ZoneInfo("Europe/Berlin")),
        (None, "?options=-c%20TimeZone%3DAmerica/New_York", ZoneInfo("America/New_York")),
        ("<+0545>-05:45", "", timezone(timedelta(hours=5, minutes=45))),
    ],
)
def test_timestamptz_becomes_the_sessions_wall_clock_time(server, monkeypatch, tmp_path, variable, parameters, zone):
    monkeypatch.setenv("CHURNLAB_DATABASE", server + parameters)
    monkeypatch.setenv("PGTZ", variable) if variable else monkeypatch.delenv("PGTZ", raising=False)
    instants = [datetime(2024, 1, 31, 23, 30, tzinfo=UTC), datetime(2024, 7, 1, 2, tzinfo=UTC)]
    rows = fetch_rows(" union ".join(f"select timestamptz '{instant}' as t" for instant in instants), tmp_path)
    assert rows == [{"t": instant.astimezone(zone).replace(tzinfo=None)} for instant in instants]


@pytest.mark.parametrize(
    "suffix", ["; -- it's all", "; /* it's; all */", " /* a */ ;\n-- b\n; /* c\n */ ", " -- a; b", " -- a\n;", "/**/"]
)
def test_trailing_comments_are_accepted(database, tmp_path, suffix):
    assert fetch_rows(f"""select '; -- /*' as "a;--" {suffix}""", tmp_path) == [{"a;--": "; -- /*"}]


def test_postgresql_quoting_and_nested_comments(server, monkeypatch, tmp_path):
    monkeypatch.setenv("CHURNLAB_DATABASE", server)
    query = r"select E'\'; --' as a, $x$'; --$x$ as b; /* outer /* inner */ it's */"
    assert fetch_rows(query, tmp_path) == [{"a": "'; --", "b": "'; --"}]


@pytest.mark.parametrize(
    "query",
    [
        "select age, region, age from customers",
        'select age, region as "AGE" from customers',
        "select * from customers a join customers b on a.customer_id = b.customer_id",
        "with c as (select age, age from customers) select * from c",
    ],
)
def test_duplicate_column_names_are_rejected(database, tmp_path, query):
    with raises_error("duplicate-column", match="'(age|customer_id)'"):
        fetch_query_result(query, tmp_path / "table")


def test_a_name_with_a_numeric_suffix_is_no_duplicate(database, tmp_path):
    database.load("answers", pd.DataFrame({"q": [1], "q:1": [2]}))
    assert fetch_rows("select * from answers", tmp_path) == [{"q": 1, "q:1": 2}]


def test_a_sqlite_writer_is_awaited_until_the_timeout(monkeypatch, tmp_path):
    monkeypatch.setenv("CHURNLAB_DATABASE", str(tmp_path / "crm.db"))
    script = """
import sqlite3
connection = sqlite3.connect("crm.db")
connection.executescript("create table t (x); begin exclusive; insert into t values (1)")
print("locked", flush=True)
open(0).read()
connection.commit()
"""
    # File locks are per process, so the writer needs its own.
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, **pipes) as writer:
        writer.stdout.readline()
        monkeypatch.setattr(database_module, "LOCK_TIMEOUT_SECONDS", 0.1)
        with raises_error("database-locked", match=r" 0\.1 ") as error:
            fetch_query_result("select * from t", tmp_path / "table")
        assert "crm.db" not in str(error.value)
        monkeypatch.setattr(database_module, "LOCK_TIMEOUT_SECONDS", 30)
        threading.Timer(0.3, writer.stdin.close).start()
        assert fetch_rows("select * from t", tmp_path) == [{"x": 1}]


@pytest.mark.parametrize("headroom_factors", [(1.5,), (0.01, 1.5)], ids=["estimate", "retry"])
def test_the_sort_memory_grows_with_the_width_and_the_threads(monkeypatch, tmp_path, headroom_factors):
    monkeypatch.setattr(pa, "cpu_count", lambda: 8)
    monkeypatch.setattr(database_module, "MIN_SORT_MEMORY_BYTES", 10_000_000)
    monkeypatch.setattr(database_module, "SORT_HEADROOM_FACTORS", headroom_factors)
    frame = pd.DataFrame(np.random.default_rng(0).random((140_000, 20))).add_prefix("x")
    table = pa.Table.from_pandas(frame)
    database_module._write_sorted(iter(table.to_batches(20_000)), table.schema, tmp_path / "table")
    assert np.array_equal(pd.read_parquet(tmp_path / "table"), frame.sort_values("x0"))


def test_a_function_that_writes_is_rejected(server, monkeypatch, tmp_path):
    monkeypatch.setenv("CHURNLAB_DATABASE", server)
    postgresql.load_table(server, "locked", pa.table({"x": [1]}))
    with raises_error("query-failed", match="read-only transaction"):
        fetch_query_result("select * from locked for update", tmp_path / "table")
    with raises_error("query-failed", match="SELECT"):
        fetch_query_result("select 1) as a; commit; drop table locked; select * from (select 1", tmp_path / "table")
    fetch_query_result("select * from locked", tmp_path / "table")


def test_a_missing_url_or_driver_is_an_error(monkeypatch, tmp_path):
    monkeypatch.delenv("CHURNLAB_DATABASE", raising=False)
    with raises_error("database-not-set", match="CHURNLAB_DATABASE"):
        fetch_query_result("select 1", tmp_path / "table")
    monkeypatch.setenv("CHURNLAB_DATABASE", "postgresql://127.0.0.1/crm")
    monkeypatch.setitem(sys.modules, "adbc_driver_postgresql.dbapi", None)
    monkeypatch.setitem(sys.modules, "adbc_driver_postgresql", None)
    with raises_error("missing-extra", match=r"pip install .*\[postgresql\]"):
        fetch_query_result("select 1", tmp_path / "table")


def test_a_project_trains_scores_and_reviews_from_a_database(server, monkeypatch, tmp_path):
    monkeypatch.setenv("CHURNLAB_DATABASE", server)
    database, project = Database(server), Project(tmp_path / "study")
    database.load("accounts", CUSTOMERS)
    Project(tmp_path).call("churnlab", "init", "study", "--query", "select * from accounts", "--target", "churn")
    project.set(LINEAR_SETTINGS).reproduce()
    new_customers = synthetic.generate_customers(1000, seed=3, first_id=9000)
    database.load("accounts", new_customers.assign(churn="No"))
    assert project.reproduce() == []
    assert "1,000" in project.call("churnlab", "score", "--fresh", "-o", "s.csv")
    assert len(project.read_csv("s.csv")) == 1000
    database.load("accounts", new_customers)
    review = json.loads(project.call("churnlab", "review", "s.csv", "--fresh", "--json"))
    assert review["actual_rate"] == pytest.approx((new_customers.churn == "Yes").mean())
    project.reproduce("--force", "evaluate")
    assert project.findings["split"]["rows"] == 1000
    tracked_files = project.read_files(
        "params.yaml", "dvc.lock", "reports", "models", "data/raw/source.json", ".dvc/cache/runs"
    )
    assert not any(secret in content for content in tracked_files.values() for secret in (b"s3cret", b"127.0.0.1"))
