"""Running data.query, and saving its result as Parquet. No message includes any part of the database URL."""

import os
import re
import tempfile
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import chain
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from adbc_driver_manager import dbapi

from churnlab.core.exceptions import ChurnlabError
from churnlab.core.filesystem import write_atomically
from churnlab.core.progress import ProgressTask, track_progress

URL_VARIABLE = "CHURNLAB_DATABASE"
URL_FORMATS = "postgresql://USER:PASSWORD@HOST/DATABASE, or sqlite:///PATH"
# One token each: a line comment, the start of a block comment, a quoted string or name, a word, or any character.
COMMON_TOKENS = r"""--[^\n]*|/\*|'[^']*'|"[^"]*"|\w[\w$]*|."""
SQLITE_TOKEN = re.compile(rf"`[^`]*`|\[[^\]]*\]|{COMMON_TOKENS}", re.DOTALL)
POSTGRESQL_TOKEN = re.compile(rf"[eE]'(?:[^'\\]|\\.|'')*'|(\$\w*\$).*?\1|{COMMON_TOKENS}", re.DOTALL)
URI_CREDENTIALS = re.compile(r"^postgresql://[^@/]*@")  # as libpq finds them; a password may contain "?"
ROW_GROUP_SIZE = 1 << 16  # rows in a Parquet row group, which is read as one batch
MIN_SORT_MEMORY_BYTES = 384_000_000  # a memory budget; rows beyond the limit spill to disk
MAX_PARALLEL_SORT_BYTES = 1_000_000_000  # a memory budget: threads are added only while their buffers fit in it
SORT_BUFFER_ROWS = 122_880  # DuckDB's row group: each thread holds one in memory while it merges
SORT_BYTES_PER_VALUE = 12  # the most that DuckDB's row layout adds to Arrow's, for a string
# Heuristic multipliers of the buffer size, tried in turn, since sorting can gather the longest rows in one buffer.
SORT_HEADROOM_FACTORS = (1.5, 6, 24)
CONNECT_TIMEOUT_SECONDS = 10  # heuristic, as for downloads
LOCK_TIMEOUT_SECONDS = 60  # heuristic: for a SQLite writer to finish
NANOSECONDS_PER_DAY = 86_400e9
MAX_ABSOLUTE_DAY = 3_000_000  # from 1970, in either direction: just past the year 9999
MAX_MESSAGE_LENGTH = 300  # heuristic: a few terminal lines of the server's message
# A literal of each SQLite storage class, from the narrowest to the widest.
SQLITE_TYPE_LITERALS = {"integer": "0", "real": "0.0", "text": "''", "blob": "x''"}


def fetch_query_result(query: str, path: Path) -> None:
    """Run `query` on $CHURNLAB_DATABASE, and write its result atomically to `path` as Parquet.

    The rows are sorted, so the file does not depend on the order in which the database returns them.
    """
    url = os.environ.get(URL_VARIABLE, "").strip()
    if not url:
        raise ChurnlabError(
            f"a query requires ${URL_VARIABLE}, which is not set. Set it to {URL_FORMATS}.", code="database-not-set"
        )
    is_postgresql = bool(re.match(r"postgres(ql)?(\+\w+)?://", url))
    subquery = f"({_strip_terminator(query, is_postgresql)}\n) AS result"  # as a subquery it can only be one SELECT
    with closing(_query_postgresql(url, subquery) if is_postgresql else _query_sqlite(url, subquery)) as results:
        batches = _translate_errors(results)
        first_batch = next(batches, None)
        if first_batch is None:
            raise ChurnlabError(
                "the query returned no rows. Check its conditions, and which database it ran on.",
                code="empty-query-result",
            )
        converted_batches = (
            _convert_types(batch, first_batch)
            for batch in track_progress(chain([first_batch], batches), ProgressTask("Fetching", " rows", get_size=len))
        )
        with write_atomically(path) as temporary_path:
            _write_sorted(converted_batches, _convert_types(first_batch, first_batch).schema, temporary_path)


def _strip_terminator(query: str, is_postgresql: bool) -> str:
    """Return `query` without its trailing semicolons, comments and whitespace."""
    pattern = POSTGRESQL_TOKEN if is_postgresql else SQLITE_TOKEN
    position = statement_end = 0
    while token := pattern.match(query, position):
        position = token.end()
        if token[0] == "/*":
            position = _find_comment_end(query, position, can_nest=is_postgresql)
        elif not (token[0].isspace() or token[0].startswith((";", "--"))):
            statement_end = position
    return query[:statement_end]


def _find_comment_end(query: str, start: int, can_nest: bool) -> int:
    """Return the index after the block comment whose text begins at `start`."""
    depth = 1
    for delimiter in re.compile(r"\*/|/\*" if can_nest else r"\*/").finditer(query, start):
        depth += 1 if delimiter[0] == "/*" else -1
        if not depth:
            return delimiter.end()
    if can_nest:  # SQLite ends an open comment with the query; PostgreSQL rejects it
        raise ChurnlabError("the query has an unterminated /* comment. Expected */ to close it.", code="invalid-query")
    return len(query)


def _check_unique_names(names: Sequence[str]) -> None:
    counts = Counter(name.lower() for name in names)
    if duplicate := next((name for name in names if counts[name.lower()] > 1), None):
        raise ChurnlabError(
            f"the query returns duplicate columns named {duplicate!r}. Expected unique names, ignoring letter case. "
            "Rename one with AS, or list the columns instead of *.",
            code="duplicate-column",
        )


def _query_postgresql(url: str, subquery: str) -> Generator[pa.RecordBatch]:
    try:
        import adbc_driver_postgresql.dbapi as driver
    except ImportError:
        raise ChurnlabError(
            'the PostgreSQL driver is not installed. Run `pip install -e ".[postgresql]"`.', code="missing-extra"
        ) from None
    url = "postgresql://" + url.partition("://")[2]
    # The driver decodes all text as UTF-8. The last value of a parameter overrides earlier ones and the environment.
    url = url.rstrip("?&")
    url += f"{'&' if '?' in URI_CREDENTIALS.sub('', url) else '?'}client_encoding=UTF8"
    if "connect_timeout" not in url:
        url += f"&connect_timeout={CONNECT_TIMEOUT_SECONDS}"
    try:
        connection = driver.connect(url)
    except dbapi.Error as error:
        raise ChurnlabError(_describe_connection_error(str(error)), code="database-connection-failed") from None
    try:
        cursor = connection.cursor()
        cursor.execute("SET TRANSACTION READ ONLY")
        cursor.execute(f"SELECT * FROM {subquery} LIMIT 0")
        schema = cursor.fetch_arrow_table().schema
        _check_unique_names(schema.names)
        cursor.execute(f"SELECT {', '.join(map(_build_select_item, schema))} FROM {subquery}")
        yield from cursor.fetch_record_batch()
    finally:
        _close_connection(connection)


def _build_select_item(field: pa.Field) -> str:
    """Have PostgreSQL convert the types whose binary form depends on the session's settings."""
    name = _quote_identifier(field.name)
    if b"money" in (field.metadata or {}).values():  # an integer, whose scale is that of lc_monetary
        return f"{name}::numeric::float8 AS {name}"
    if pa.types.is_timestamp(field.type) and field.type.tz:  # to the wall-clock time of the session's TimeZone
        return f"{name}::timestamp AS {name}"
    return name


def _describe_connection_error(message: str) -> str:
    if re.search("password|authenticat|role .* does not exist|pg_hba", message):
        return f"database authentication failed. Check the user and the password in ${URL_VARIABLE}."
    if re.search("database .* does not exist", message):
        return f"the database does not exist on the server. Check its name in ${URL_VARIABLE}."
    return (
        f"the database is unreachable. Check that it is running, and that ${URL_VARIABLE} has the form {URL_FORMATS}."
    )


def _query_sqlite(url: str, subquery: str) -> Generator[pa.RecordBatch]:
    """Yield the rows of `subquery`.

    SQLite types values, not columns, and the driver infers each column's type from the first row. So a row with each
    column's widest type is prepended to the result, and dropped after reading.
    """
    import adbc_driver_sqlite.dbapi as driver

    if "://" in url and not url.startswith("sqlite://"):
        raise ChurnlabError(
            f"${URL_VARIABLE} has an unsupported scheme. Expected {URL_FORMATS}.", code="unsupported-database"
        )
    # After sqlite:/// an absolute path is written with or without a fourth slash.
    candidate_paths = [Path(url.removeprefix(prefix)).expanduser() for prefix in ("sqlite:///", "sqlite://")]
    file = next(filter(os.path.isfile, candidate_paths), None)
    if file is None:
        raise ChurnlabError(
            f"${URL_VARIABLE} names a SQLite file that does not exist. Expected its full path, as in sqlite:///PATH.",
            code="database-not-found",
        )
    connection = driver.connect(f"{file.resolve().as_uri()}?mode=ro")
    try:
        cursor = connection.cursor()
        cursor.execute(f"PRAGMA busy_timeout = {round(1000 * LOCK_TIMEOUT_SECONDS)}")
        # The first read takes the lock that the transaction then holds, so that every pass sees the same rows.
        cursor.execute("SELECT coalesce(group_concat(sql), '') FROM sqlite_schema")
        definitions = cursor.fetch_arrow_table()[0][0].as_py()
        # SQLite parses an unknown "name" as a string, but rejects an unknown `name`. EXPLAIN runs nothing.
        cursor.execute("EXPLAIN SELECT * FROM " + subquery.replace('"', "`"))
        cursor.execute(f"SELECT * FROM {subquery} LIMIT 0")
        result_names = [column[0] for column in cursor.description or []]
        # SQLite renames a subquery's duplicate columns to id:1, id:2 and so on. A real name occurs in the SQL.
        _check_unique_names(
            [name if name in subquery + definitions else re.sub(r":\d+$", "", name) for name in result_names]
        )
        names = list(map(_quote_identifier, result_names))
        type_rank_items = ", ".join(f"max(instr('irtb', substr(typeof({name}), 1, 1)))" for name in names)
        cursor.execute(f"SELECT {type_rank_items} FROM {subquery}")
        ranks = [column[0].as_py() or 1 for column in cursor.fetch_arrow_table().columns]  # from 1; 0 if all are null
        column_types = {name: list(SQLITE_TYPE_LITERALS)[rank - 1] for name, rank in zip(names, ranks, strict=True)}
        typed_literals = [f"{SQLITE_TYPE_LITERALS[column_types[name]]} AS {name}" for name in names]
        cursor.adbc_statement.set_options(**{"adbc.sqlite.query.batch_rows": str(ROW_GROUP_SIZE)})
        # In a text column, the driver would round a number to seven digits.
        columns = [f"CAST({name} AS TEXT)" if column_types[name] == "text" else name for name in names]
        cursor.execute(f"SELECT {', '.join(typed_literals)} UNION ALL SELECT {', '.join(columns)} FROM {subquery}")
        for index, batch in enumerate(cursor.fetch_record_batch()):
            yield batch if index else batch.slice(1)
    finally:
        _close_connection(connection)


def _quote_identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _close_connection(connection: Any) -> None:
    """Close `connection`, even if it is already broken."""
    with suppress(dbapi.Error, RuntimeError):
        connection.close()


def _translate_errors(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Yield the non-empty `batches`, and convert driver exceptions to ChurnlabError."""
    has_rows = False
    try:
        for batch in filter(len, batches):
            has_rows = True
            yield batch
    except (dbapi.Error, pa.ArrowException, OSError) as error:
        if re.search(r"\[SQLite\].*database (schema )?is locked", str(error)):
            raise ChurnlabError(
                f"the SQLite database in ${URL_VARIABLE} is locked by a writer after {LOCK_TIMEOUT_SECONDS} seconds. "
                "Retry when the writer has finished, or switch the database to WAL mode.",
                code="database-locked",
            ) from None
        # Only the server's message about the query is shown, because the driver's may contain the URL.
        server_message = re.search(r"(?:ERROR: +|\[SQLite\] (?:Failed to [\w ]+: )?)(.+)", str(error))
        if re.search("terminating connection|server closed|SSL (SYSCALL|connection)", str(error)) or (
            has_rows and not server_message
        ):
            raise ChurnlabError(
                "the connection to the database was lost, and nothing was saved. Retry.",
                code="database-connection-lost",
            ) from None
        reason = server_message[1][:MAX_MESSAGE_LENGTH].rstrip(".") if server_message else "it cannot be executed"
        raise ChurnlabError(
            f"the database rejected the query: {reason}. Expected one read-only SELECT.", code="query-failed"
        ) from None


def _convert_types(batch: pa.RecordBatch, first_batch: pa.RecordBatch) -> pa.RecordBatch:
    """Return `batch` with PostgreSQL's extension, interval and infinite date values converted for Parquet.

    NUMERIC arrives as text. It becomes float64 if `first_batch` has a decimal point in that column, and otherwise
    stays text, since it may be an id of many digits.
    """
    columns = []
    for column, first_column in zip(batch.columns, first_batch.columns, strict=True):
        if isinstance(column, pa.ExtensionArray):
            is_numeric = getattr(column.type, "type_name", "") == "numeric"
            has_fraction = is_numeric and pc.any(pc.match_substring(first_column.storage, ".")).as_py()
            column = column.storage.cast(pa.float64()) if has_fraction else column.storage
        elif pa.types.is_interval(column.type):
            column = _convert_to_days(column)
        elif pa.types.is_date32(column.type) or pa.types.is_timestamp(column.type):
            column = _mask_infinite_dates(column)
        columns.append(column)
    return pa.record_batch(columns, batch.schema.names)


def _mask_infinite_dates(timestamps: pa.Array) -> pa.Array:
    """Return `timestamps` with null for PostgreSQL's infinity.

    In the driver it overflows to the distant past, so an open-ended subscription would appear to have ended.
    """
    days = timestamps.cast(pa.date32()).cast(pa.int32()).cast(pa.int64())
    return pc.if_else(pc.greater(pc.abs(days), MAX_ABSOLUTE_DAY), None, timestamps)


def _convert_to_days(intervals: pa.Array) -> pa.Array:
    """Return `intervals`, which Parquet cannot store, in days. A month counts as 30 days, as in PostgreSQL."""
    parts = np.frombuffer(intervals.buffers()[1], "i4, i4, i8", intervals.offset + len(intervals))[intervals.offset :]
    days = 30 * parts["f0"] + parts["f1"] + parts["f2"] / NANOSECONDS_PER_DAY
    return pa.array(days, mask=intervals.is_null().to_numpy(zero_copy_only=False))


def _write_sorted(batches: Iterator[pa.RecordBatch], schema: pa.Schema, path: Path) -> None:
    """Write `batches` as Parquet, sorted by the first column and a row hash: far faster than by every column."""
    with tempfile.TemporaryDirectory(dir=path.parent) as temporary_directory:
        unsorted_path = Path(temporary_directory, "rows.arrows")
        row_count, max_row_bytes = 0, 0.0
        with pa.ipc.new_stream(str(unsorted_path), schema) as stream, ThreadPoolExecutor(1) as writer_thread:

            def write_batch(batch: pa.RecordBatch) -> pa.RecordBatch:
                stream.write_batch(batch)
                return batch

            for batch in writer_thread.map(
                write_batch, batches, buffersize=1
            ):  # each is written while the next arrives
                row_count += len(batch)
                max_row_bytes = max(max_row_bytes, batch.nbytes / len(batch))
        buffer_bytes = min(row_count, SORT_BUFFER_ROWS) * (max_row_bytes + SORT_BYTES_PER_VALUE * len(schema))
        for headroom in SORT_HEADROOM_FACTORS:
            try:
                return _sort_file(unsorted_path, path, thread_bytes=round(headroom * buffer_bytes))
            except (duckdb.Error, pa.ArrowException, OSError) as error:
                reason = str(error).splitlines()[0][:MAX_MESSAGE_LENGTH]
                if "Out of Memory" not in reason:
                    break
        raise ChurnlabError(
            f"the result cannot be saved ({reason}). Check the free space, or CAST unsupported types.",
            code="write-failed",
        )


def _sort_file(input_path: Path, output_path: Path, thread_bytes: int) -> None:
    """Sort an Arrow stream into a Parquet file, with `thread_bytes` of memory for each thread."""
    thread_count = max(1, min(pa.cpu_count(), MAX_PARALLEL_SORT_BYTES // thread_bytes))
    settings: dict[str, Any] = {
        "threads": thread_count,
        "memory_limit": f"{max(MIN_SORT_MEMORY_BYTES, thread_count * thread_bytes)}B",
        "temp_directory": str(input_path.parent),
    }
    with duckdb.connect(config=settings) as connection, pa.OSFile(str(input_path)) as file:
        stream = pa.ipc.open_stream(file)
        connection.register("result", stream)
        names = list(map(_quote_identifier, stream.schema.names))
        reader = connection.sql(f"FROM result ORDER BY {names[0]}, hash({', '.join(names)})").to_arrow_reader(
            ROW_GROUP_SIZE
        )
        with pq.ParquetWriter(output_path, reader.schema, write_statistics=False) as writer:  # nothing reads them
            for batch in reader:
                writer.write_batch(batch)
