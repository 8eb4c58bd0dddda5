"""The CSV, Excel and Parquet readers return a file's data rows, or an error that locates the defect."""

import io
import zipfile
from datetime import datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import raises_error

from churnlab.io.arrow_types import normalize_types
from churnlab.io.formats import open_table

NAMES = ["id", "plan", "spend", "churn", "note"]


def make_rows(row_count=30):
    return [
        [f"C{index}", ["basic", "plus", "pro"][index % 3], str(100 + index), ["No", "Yes"][index % 2], "ok"]
        for index in range(row_count)
    ]


def format_csv(rows):
    return "".join(",".join(row) + "\n" for row in rows)


def read_rows(source):
    return [list(row.values()) for chunk in source.chunks for table in chunk() for row in table.to_pylist()]


@pytest.fixture
def open_content(tmp_path):
    def write_and_open(content, expected_columns=("churn",)):
        path = tmp_path / "table"
        if isinstance(content, openpyxl.Workbook):
            content.save(path)
        elif isinstance(content, pa.Table):
            pq.write_table(content, path)
        else:
            content = format_csv(content) if isinstance(content, list) else content
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return open_table(path, expected_columns)

    return write_and_open


@pytest.mark.parametrize("column_index", [0, 1, 4])
@pytest.mark.parametrize("later_cell", ["ok", '"fine, thanks"', '27"'])
@pytest.mark.parametrize(("row_count", "row_index"), [(30, 0), (30, 29), (300, 200)])
def test_an_unclosed_quote_error_has_the_row_number(open_content, row_count, row_index, later_cell, column_index):
    rows = make_rows(row_count)
    rows[min(row_index + 5, row_count - 1)][column_index] = later_cell
    rows[row_index][column_index] = '"too dear'
    with raises_error("unclosed-quote", match=rf"\brow {row_index + 2}\b"):
        read_rows(open_content([NAMES, *rows]))


@pytest.mark.slow
@pytest.mark.parametrize("row_index", [150, 50_000, 199_990])
def test_an_unclosed_quote_in_a_large_file(open_content, row_index):
    rows = make_rows(200) * 1000
    rows[row_index] = [*rows[row_index][:4], '"too dear']
    with raises_error("unclosed-quote", match=rf"\brow {row_index + 2}\b"):
        read_rows(open_content([NAMES, *rows]))


def test_an_unclosed_quote_in_the_header(open_content):
    with raises_error("unclosed-quote", match=r"\brow 1\b"):
        open_content('id,"plan,spend,churn,note\n' + format_csv(make_rows()))


@pytest.mark.parametrize("note", ["one\ntwo", 'said "no",\n\nleft, angry\n', "a, b, c, d, e\nf"])
@pytest.mark.parametrize("row_index", [0, 299])
def test_a_quoted_cell_may_contain_line_breaks(open_content, note, row_index):
    rows, expected = make_rows(300), make_rows(300)
    rows[row_index][4], expected[row_index][4] = '"' + note.replace('"', '""') + '"', note
    assert read_rows(open_content([NAMES, *rows])) == expected


@pytest.mark.parametrize(
    ("prefix", "ragged"),
    [
        ("#", "#7,basic,1,No,ok,late"),
        ("# ", "# 7,basic,1"),
        ("#", "#7"),
        ("", "#7,basic,1,No"),
        ("Ann ", "Ann Lee"),
        ("", "C7;basic plan;1;No;ok"),
        ("", '"C7,basic plan,1,No,ok"'),
    ],
)
def test_a_ragged_data_row_is_not_skipped_as_a_note(open_content, prefix, ragged):
    rows = [[prefix + first_cell, *other_cells] for first_cell, *other_cells in make_rows()]
    rows[7] = rows[20] = [ragged]
    with raises_error("ragged-row", match=r"\brow 9\b"):
        read_rows(open_content([NAMES, *rows]))


def test_comments_and_footnotes_are_skipped(open_content):
    source = open_content([NAMES, *make_rows(), ["# filters: active, paid"], ["#end"], ["Made by billing"]])
    assert read_rows(source) == make_rows()
    assert source.skipped_row_counts["note"] == 3


@pytest.mark.parametrize(
    ("row_count", "row_index", "escaped", "expected"),
    [
        (30, 7, r'"wants \"gold\", not \\"', 'wants "gold", not \\'),
        (30, 7, r"dear\, slow", "dear, slow"),
        (50_000, 49_000, r'"27\""', '27"'),
    ],
)
def test_mysql_escapes(open_content, row_count, row_index, escaped, expected):
    rows = [[f'"{first_cell}"', *other_cells[:3], r"\N"] for first_cell, *other_cells in make_rows(row_count)]
    rows[row_index][4] = escaped
    notes = [cells[4] for cells in read_rows(open_content([NAMES, *rows]))]
    assert notes.pop(row_index) == expected
    assert notes == [None] * (row_count - 1)


@pytest.mark.parametrize("quote", ["", '"'])
def test_windows_paths_keep_their_backslashes(open_content, quote):
    paths = ["C:\\New\\", r"\\server\table", r"D:\Notes\n.txt"]
    rows = [
        [first_cell, quote + paths[index % 3] + quote, *other_cells]
        for index, (first_cell, _, *other_cells) in enumerate(make_rows())
    ]
    rows[3][4] = r"\N"
    assert [cells[1] for cells in read_rows(open_content([NAMES, *rows]))] == paths * 10


@pytest.mark.parametrize("template", ["{}", '"{}"'])
def test_row_numbers_from_r_are_dropped(open_content, template):
    source = open_content(
        [NAMES, *([template.format(7 * index % 31), *row] for index, row in enumerate(make_rows(), 1))]
    )
    assert source.names == NAMES
    assert read_rows(source) == make_rows()


def test_row_names_from_r_become_an_unnamed_column(open_content):
    source = open_content([NAMES[1:], *([f'"{first_cell}"', *other_cells] for first_cell, *other_cells in make_rows())])
    assert source.names == ["unnamed column 1", *NAMES[1:]]
    assert read_rows(source) == make_rows()


@pytest.mark.parametrize("template", ["{}", "C{}", '"{}"', '"C{}"'])
def test_unquoted_decimal_commas_are_not_parsed_as_row_names(open_content, template):
    rows = [
        [template.format(index), plan, f"{spend},50", *other_cells]
        for index, (_, plan, spend, *other_cells) in enumerate(make_rows())
    ]
    with raises_error("ragged-row", match=r"\brow 2 .* 6 cells"):
        read_rows(open_content([NAMES, *rows]))


@pytest.mark.parametrize(
    ("encoding", "cities"),
    [
        ("cp1251", "Москва Омск Казань"),
        ("koi8-r", "Москва Омск Казань"),
        ("cp1250", "Łódź Kraków Gdańsk Poznań"),
        ("cp1253", "Αθήνα Πάτρα Θεσσαλονίκη"),
        ("cp1254", "İstanbul Şanlıurfa Muğla"),
        ("cp1256", "القاهرة الرياض"),
        ("cp932", "東京 大阪 さいたま"),
        ("gb18030", "北京 上海 广州"),
        ("cp949", "서울 부산"),
        ("utf-16-le", "Zürich"),
        *(("cp1252", cities) for cities in ["Genève", "Århus Køge", "£5", "à", "Forlì Cefalù", "Peña", "ÉÉ"]),
        ("cp1252", "Genève Liège Besançon Nîmes Orléans Zürich"),
        ("cp1252", "Nicolò Sì Cefalù perché"),
        ("cp1252", "KÖLN PEÑA ÉVRY GENÈVE BESANÇON"),
        ("cp1252", "• O’Neil “ok” naïve 5° –"),
    ],
)
def test_a_code_page_is_detected_and_reported(open_content, encoding, cities):
    rows = make_rows()
    for row, city in zip(rows, cities.split(), strict=False):
        row[4] = city
    source = open_content(format_csv([NAMES, *rows]).encode(encoding))
    assert read_rows(source) == rows
    assert encoding in source.notes[0]


@pytest.mark.parametrize("start", ["", "\ufeff", "Zürich\n"])
def test_utf_8_needs_no_note(open_content, start):
    assert open_content(start + format_csv([NAMES, *make_rows()])).notes == []


def make_workbook(**sheets):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append([cell or None for cell in row])
    return workbook


def test_a_visible_sheet_is_preferred_to_a_larger_hidden_sheet(open_content):
    workbook = make_workbook(Now=[NAMES, *make_rows()], Archive=[NAMES, *make_rows(90)])
    workbook["Archive"].sheet_state = "hidden"
    source = open_content(workbook)
    assert read_rows(source) == make_rows()
    assert source.notes == []


def test_the_selected_sheet_is_reported_in_notes_and_not_printed(open_content, capsys):
    workbook = make_workbook(Chart=[["Churn by plan"]], May=[NAMES, *make_rows()], June=[NAMES, *make_rows(90)])
    (selection_note,) = open_content(workbook).notes
    assert "'June'" in selection_note
    workbook["May"].sheet_state = workbook["June"].sheet_state = "hidden"
    hidden_note, second_note = open_content(workbook).notes
    assert "'June'" in hidden_note
    assert second_note == selection_note
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("offset", [0, 2])
def test_a_merged_cell_fills_its_range_but_a_title_or_note_does_not(open_content, offset):
    rows = sorted(make_rows(), key=lambda row: row[1])
    workbook = make_workbook(Now=[["Our customers"], NAMES, *rows, ["Made by billing"]])
    sheet = workbook["Now"]
    sheet.move_range("A1:E33", rows=offset, cols=offset)
    for top, left, bottom, right in [(1, 1, 1, 5), (3, 2, 12, 2), (13, 2, 22, 2), (3, 5, 32, 5), (33, 1, 33, 5)]:
        sheet.merge_cells(None, top + offset, left + offset, bottom + offset, right + offset)
    assert read_rows(open_content(workbook)) == rows


QUARTERLY_ROWS = [[first_cell, churn, spend, "7", "3", "4"] for first_cell, _, spend, churn, _ in make_rows()]
JOINED_NAMES = "id,churn,Spend Q1,Spend Q2,Calls Q1,Calls Q2"


@pytest.mark.parametrize("expected_index", [1, 3])
@pytest.mark.parametrize(
    ("upper", "lower", "names"),
    [
        ("id,churn,Spend,,Calls,", ",,Q1,Q2,Q1,Q2", JOINED_NAMES),
        ("id,churn,Spend,Spend,Calls,Calls", ",,Q1,Q2,Q1,Q2", JOINED_NAMES),
        (",,Spend,,Calls,", "id,churn,Q1,Q2,Q1,Q2", JOINED_NAMES),
        ("id,churn,Spend,,calls,age", ",,2023,2024,,years", "id,churn,Spend 2023,Spend 2024,calls,age"),
        ("Who,,Usage,,,", "id,churn,a,b,c,d", "id,churn,a,b,c,d"),
        ("Export,May,,,,", ",churn,a,b,c,d", "unnamed column 1,churn,a,b,c,d"),
    ],
)
def test_a_header_of_two_rows(open_content, upper, lower, names, expected_index):
    expected_columns = [names.split(",")[expected_index]]
    rows = [upper.split(","), lower.split(","), *QUARTERLY_ROWS]
    for content in (rows, make_workbook(Now=rows)):
        source = open_content(content, expected_columns)
        assert source.names == names.split(",")
        assert read_rows(source) == QUARTERLY_ROWS


def test_a_header_of_merged_cells(open_content):
    workbook = make_workbook(
        Now=[["id", "churn", "Spend", "", "Calls"], ["", "", "Q1", "Q2", "Q1", "Q2"], *QUARTERLY_ROWS]
    )
    for cells in ("A1:A2", "B1:B2", "C1:D1", "E1:F1"):
        workbook["Now"].merge_cells(cells)
    assert open_content(workbook).names == JOINED_NAMES.split(",")


def test_a_first_data_row_with_a_missing_value_is_not_a_subheader(open_content):
    rows = [["C", "", "x", "No", "ok"], *make_rows()]
    assert len(read_rows(open_content([["id", "plan", "", "churn", "note"], *rows]))) == len(rows)


KEY = UUID("0f8fad5b-d9cb-469f-a165-70867728950e")


@pytest.mark.parametrize(
    ("value", "stored_type", "normalized_type", "expected"),
    [
        ("pro", pa.string_view(), pa.string(), "pro"),
        ("pro", pa.large_string(), pa.string(), "pro"),
        ("pro", pa.dictionary(pa.int8(), pa.string()), pa.string(), "pro"),
        ("Köln".encode(), pa.binary(), pa.string(), "Köln"),
        (b"pro", pa.binary_view(), pa.string(), "pro"),
        (KEY.bytes, pa.uuid(), pa.string(), str(KEY)),
        (KEY.bytes, pa.binary(16), pa.string(), str(KEY)),
        (b"\xff\x00", pa.large_binary(), pa.string(), "ff00"),
        (1.5, pa.float16(), pa.float32(), 1.5),
        (Decimal("70.35"), pa.decimal128(9, 2), pa.float64(), 70.35),
        (Decimal(10**20 + 1), pa.decimal128(38, 0), pa.string(), str(10**20 + 1)),
        (time(9, 30), pa.time32("ms"), pa.string(), "09:30:00.000"),
        (timedelta(3), pa.duration("ms"), pa.duration("ms"), timedelta(3)),
        ([1], pa.list_(pa.int8()), pa.string(), None),
        (None, pa.null(), pa.string(), None),
    ],
)
def test_arrow_types_are_normalized(open_content, value, stored_type, normalized_type, expected):
    table = pa.table({"x": pa.array([value, None], stored_type)})
    assert normalize_types(table) == pa.table({"x": pa.array([expected, None], normalized_type)})
    assert normalize_types(table.schema.empty_table())["x"].type == normalized_type
    assert read_rows(open_content(table)) == [[expected], [None]]


def test_spark_timestamps_reach_the_year_9999(tmp_path):
    timestamps = [datetime(9999, 12, 31), datetime(1, 1, 1), datetime(2024, 5, 6, 7, 8)]
    pq.write_table(
        pa.table({"end": timestamps}), tmp_path / "t", use_deprecated_int96_timestamps=True, store_schema=False
    )
    assert read_rows(open_table(tmp_path / "t", [])) == [[timestamp] for timestamp in timestamps]


def test_invalid_utf_8_in_parquet(open_content):
    with raises_error("damaged-column", match=r"'city' .* UTF-8"):
        read_rows(open_content(pa.table({"city": pa.array([b"K\xf6ln"]).view(pa.string())})))


def write_fragments(root, fragments):
    for name, columns in fragments.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(columns), root / name)
    return root


def test_a_column_is_null_in_fragments_that_lack_it(tmp_path):
    fragments = {"0": {"id": pa.array([], pa.int64())}, "1": {"id": [1]}, "2": {"calls": [5], "id": [2]}}
    source = open_table(write_fragments(tmp_path, fragments), [])
    assert source.names == ["calls", "id"]
    assert read_rows(source) == [[None, 1], [5, 2]]


def test_incompatible_schemas_in_a_directory_are_rejected(tmp_path):
    with raises_error("inconsistent-parquet-schema", match="amount"):
        open_table(write_fragments(tmp_path, {"a": {"id": [1], "churn": [0]}, "b": {"id": [1], "amount": [5]}}), [])


@pytest.mark.parametrize("is_also_stored", [False, True])
def test_hive_partitions_become_a_column(tmp_path, is_also_stored):
    plans = {"007": "007", "__HIVE_DEFAULT_PARTITION__": None, "a%2Fb": "a/b"}
    fragments = {f"plan={directory_name}/0.parquet": {"id": [1]} for directory_name in plans}
    if is_also_stored:
        for columns, plan in zip(fragments.values(), plans.values(), strict=True):
            columns["plan"] = pa.array([plan], pa.large_string())
    (tmp_path / "_SUCCESS").touch()
    assert read_rows(open_table(write_fragments(tmp_path, fragments), [])) == [[1, plan] for plan in plans.values()]


@pytest.mark.parametrize("relative_path", [".", "table", "table/data"])
@pytest.mark.parametrize(
    ("table_format", "log"),
    [("Delta", "_delta_log/0.json"), ("Iceberg", "metadata/v1.metadata.json"), ("Hudi", ".hoodie/x")],
)
def test_a_table_with_a_transaction_log_is_rejected(tmp_path, table_format, log, relative_path):
    write_fragments(tmp_path / "table", {"data/0.parquet": {"id": [1]}, log: {"id": [1]}})
    with raises_error("versioned-table", match=table_format):
        open_table(tmp_path / relative_path, [])


def make_ods_file():
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name in ("mimetype", "content.xml", "META-INF/manifest.xml"):
            archive.writestr(name, "")
    return content.getvalue()


@pytest.mark.parametrize(
    ("content", "name"),
    [(make_ods_file(), r"\.ods"), ('{"churn": 1}\n{"churn": 0}\n', "JSON Lines"), (b"ARROW1\0\0", "Feather")],
    ids=["ods", "jsonl", "feather"],
)
def test_an_unsupported_format_is_named_in_the_error(open_content, content, name):
    with raises_error("unsupported-format", match=name):
        open_content(content)
