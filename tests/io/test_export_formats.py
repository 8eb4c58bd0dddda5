"""Each common export format of a table is parsed into the same values as its canonical CSV file."""

import gzip
import re
import unicodedata
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import LINEAR_SETTINGS, add_labels, raises_error

from churnlab.io import table_source


def make_customers(row_count=120):
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "Customer ID": [f"{row:05}" for row in range(row_count)],
            "Region": random.choice(["Zürich", "NA", "Genève, Nord"], row_count),
            "Plan": random.choice(["None", "Basic", 'The "Plus"'], row_count),
            "Bill": random.uniform(5, 3000, row_count).round(2),
            "Months": random.integers(0, 70, row_count),
            "Joined": pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(0, 900, row_count), "D"),
        }
    )
    table = add_labels(table, table.Bill / 2000 - table.Months / 40, random)
    return table.assign(churn=np.where(table.churn, "Yes", "No"))


TABLE = make_customers()
CANONICAL_CSV = TABLE.to_csv(index=False)
HEADER, BODY = CANONICAL_CSV.split("\n", 1)
EXPECTED = TABLE.drop(columns="Customer ID").assign(
    Joined=(TABLE.Joined - pd.Timestamp(0)).dt.days, churn=TABLE.churn == "Yes"
)


def format_csv(column, formatter, **options):
    return TABLE.assign(**{column: TABLE[column].map(formatter)}).to_csv(index=False, **options)


def make_number_formatter(thousands, decimal):
    return lambda value: f"{value:,.2f}".translate({ord(","): thousands, ord("."): decimal})


def format_every_third(column, formatter):
    return TABLE.assign(**{column: TABLE[column].mask(TABLE.index % 3 == 0, TABLE[column].map(formatter))})


CSV_VARIANTS = {
    "clean": CANONICAL_CSV,
    "semicolons": TABLE.to_csv(index=False, sep=";"),
    "tabs": TABLE.to_csv(index=False, sep="\t"),
    "pipes": TABLE.to_csv(index=False, sep="|"),
    "all quoted": TABLE.to_csv(index=False, quoting=1),
    "spaces after separators": TABLE.to_csv(index=False, sep=";").replace(";", "; "),
    "trailing delimiter": CANONICAL_CSV.replace("\n", ",\n"),
    "trailing delimiter on rows": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "trailing delimiter on header": HEADER + ",\n" + BODY,
    "sep line": "sep=;\n" + TABLE.to_csv(index=False, sep=";"),
    "CRLF": CANONICAL_CSV.replace("\n", "\r\n"),
    "CR": CANONICAL_CSV.replace("\n", "\r"),
    "no last line end": CANONICAL_CSV.rstrip(),
    "BOM": CANONICAL_CSV.encode("utf-8-sig"),
    "UTF-16": CANONICAL_CSV.encode("utf-16"),
    "Windows-1252": CANONICAL_CSV.encode("cp1252"),
    "gzip": gzip.compress(CANONICAL_CSV.encode(), mtime=0),
    "title": "Churn by customer, 2024\nTarget:,churn\n\n" + CANONICAL_CSV,
    "padded title": "Churn,,,,,,\n,,,,,,\n" + CANONICAL_CSV,
    "empty rows": HEADER + "\n\n" + BODY.replace("\n", "\n   \n,,,,,,\n\n", 5) + ", , ,,,,\n",
    "totals row": CANONICAL_CSV + "Total,,,180000,4000,,\n",
    "labelled totals row": CANONICAL_CSV + "Total,,,180000,4000,,51\n",
    "totals row in other words": CANONICAL_CSV + "Gesamtergebnis,,,180000,4000,,51\n",
    "bare sums": CANONICAL_CSV + ",,,180000,4000,,51\n",
    "a customer called Total": CANONICAL_CSV.replace("00119", "Total"),
    "true and false": format_every_third("churn", {"Yes": "TRUE", "No": "false"}),
    "71.-": format_csv("Months", "{}.-".format),
    "SEK 70.35/mo": format_csv("Bill", "SEK {}/mo".format),
    "05JAN2021": format_csv("Joined", lambda day: f"{day:%d%b%Y}".upper()),
    "German months": format_csv("Joined", lambda day: f"{day:%d. %b %Y}".replace("Mar", "März").replace("Oct", "Okt")),
    "units row": HEADER + "\n,,,EUR,months,,yes/no\n" + BODY,
    "footnote": CANONICAL_CSV + "\nExported by the billing system\n",
    "repeated header": HEADER + "\n" + BODY.replace("\n", f"\n{HEADER}\n", 1),
    "spaced header": HEADER.replace(",", " , ") + "\n" + BODY,
    "levels in other cases": format_every_third("Plan", lambda level: level.upper() + " "),
    "labels in other cases": format_every_third("churn", lambda label: label.lower() + " "),
    "decomposed accents": format_every_third("Region", lambda level: unicodedata.normalize("NFD", level)),
    "29,85": TABLE.to_csv(index=False, sep=";", decimal=","),
    "1,889.5": format_csv("Bill", make_number_formatter(",", ".")),
    "1.889,5": format_csv("Bill", make_number_formatter(".", ","), sep=";"),
    "1 889,5": format_csv("Bill", make_number_formatter(" ", ",")),
    "1 889,5 with a narrow space": format_csv("Bill", make_number_formatter("\u202f", ",")),
    "$70.35": format_csv("Bill", "${:,.2f}".format),
    "70.35 €": format_csv("Bill", "{} €".format),
    "12%": format_csv("Months", "{}%".format),
    "day first": format_csv("Joined", "{:%d/%m/%Y}".format),
    "day first with dots": format_csv("Joined", "{:%d.%m.%y}".format),
    "month first": format_csv("Joined", lambda day: f"{day.month}/{day.day}/{day.year}"),
    "month names": format_csv("Joined", "{:%d-%b-%Y}".format),
    "ISO with time": format_csv("Joined", "{:%Y-%m-%dT00:00:00Z}".format),
    "Excel's day numbers": format_csv("Joined", lambda day: (day - pd.Timestamp("1899-12-30")).days),
}


def assert_tables_equal(table, expected=EXPECTED):
    assert table.to_dict("list") == expected.to_dict("list")


@pytest.mark.slow
@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_a_csv_variant_gives_the_canonical_table(project, capsys, variant):
    assert_tables_equal(project.read(CSV_VARIANTS[variant]))
    assert "warning" not in capsys.readouterr().err


def test_headers_in_another_case_and_order(project):
    table = TABLE.iloc[:, ::-1].rename(columns=lambda name: name.upper().replace(" ", "_"))
    assert_tables_equal(
        project.read(table, {"data.id": "Customer ID"}).rename(columns=str.lower), EXPECTED.rename(columns=str.lower)
    )


def test_a_csv_file_in_a_zip_archive(project):
    with zipfile.ZipFile(project / "export.zip", "w") as archive:
        archive.writestr("readme.txt", "Customers")
        archive.writestr("export/table.csv", CANONICAL_CSV)
    assert_tables_equal(project.read(project / "export.zip"))


def test_a_workbook_is_read_from_the_sheet_that_contains_the_target(project):
    with pd.ExcelWriter(project / "book.xlsx") as book:
        make_customers(200).drop(columns="churn").to_excel(book, sheet_name="Prospects")
        TABLE.to_excel(book, sheet_name="Customers", index=False, startrow=3, startcol=1)
        book.sheets["Customers"].write(0, 0, "Churn report")
    assert_tables_equal(project.read(project / "book.xlsx"))


def test_parquet_as_a_file_and_as_a_partitioned_directory(project):
    TABLE.to_parquet(project / "one.parquet", row_group_size=50)
    TABLE.to_parquet(project / "many", partition_cols=["churn"])
    assert_tables_equal(project.read(project / "one.parquet"))
    assert_tables_equal(project.read(project / "many").sort_values("Bill"), EXPECTED.sort_values("Bill"))


def test_the_encoding_can_be_set(project):
    table = project.read(
        CANONICAL_CSV.replace("Zürich", "Łódź").replace("è", "e").encode("cp1250"), {"data.encoding": "cp1250"}
    )
    assert "Łódź" in set(table.Region)


@pytest.mark.parametrize("token", ["", " ", "n/a", "NULL", "#N/A", "inf", "-Infinity", "NA"])
def test_a_missing_token_in_a_numeric_column_is_nan(project, capsys, token):
    table = project.read(TABLE.assign(Bill=TABLE.Bill.astype(str).mask(TABLE.index % 9 == 0, token)))
    assert table.Bill.equals(TABLE.Bill.mask(TABLE.index % 9 == 0))
    assert not capsys.readouterr().err


@pytest.mark.parametrize(
    ("column", "cells", "setting", "values"),
    [
        ("Bill", ["1,250", "2,500"], {"data.decimal": "comma"}, [1.25, 2.5]),
        ("Bill", ["1,250", "2,500"], {"data.decimal": "point"}, [1250, 2500]),
        ("Joined", ["01/02/1970", "02/01/1970"], {"data.dates": "day-first"}, [31, 1]),
        ("Joined", ["01/02/1970", "02/01/1970"], {"data.dates": "month-first"}, [1, 31]),
    ],
)
def test_an_ambiguous_format_requires_a_setting(project, column, cells, setting, values):
    text = TABLE.drop(columns="Bill").assign(**{column: cells * 60}).to_csv(index=False, sep=";")
    with raises_error("ambiguous-format", match=f"'{column}'.*{next(iter(setting))}"):
        project.read(text)
    assert project.read(text, setting)[column][:2].tolist() == values


def test_an_unparsed_value_is_printed_and_not_stored(project, capsys):
    project.run(TABLE.assign(Bill=TABLE.Bill.astype(str).mask(TABLE.index == 41, "ask Robin")), through="report")
    assert re.search(r"'Bill'.* 1 cell\b.*'ask Robin'.* 42\b", capsys.readouterr().err)
    assert project.roles["Bill"] == "numeric"
    assert not any(b"Robin" in content for content in project.read_files("reports", "models").values())


@pytest.mark.slow
@pytest.mark.parametrize("late_cells", [["unknown"] * 2, ["Gold", "Silver", "Tin"] * 200, ["2,5"], ["13/01/2020"]])
def test_type_inference_does_not_depend_on_row_order(project, monkeypatch, late_cells):
    monkeypatch.setattr(table_source, "get_batch_size", lambda _: 500)
    early_cells = (
        ["01/02/2020", "03/04/2020"]
        if "/" in late_cells[0]
        else ["1,250", "3,750"]
        if "," in late_cells[0]
        else ["1", "2"]
    )
    table = make_customers(3600).assign(Tier=(early_cells * 1800)[len(late_cells) :] + late_cells)
    forwards, backwards = (project.read(rows.to_csv(index=False, sep=";")).Tier for rows in (table, table[::-1]))
    assert forwards.equals(backwards[::-1].reset_index(drop=True))


def test_a_type_change_after_a_million_rows_is_detected(project, capsys):
    table = project.read("amount,churn\n" + "1,0\n2,1\n2,0\n1,1\n" * 260_000 + "2.5,1\nlots,0\n")
    assert table.amount.iloc[-2] == 2.5
    assert re.search(r"'lots'.* 1,040,002\b", capsys.readouterr().err)


def make_gzip_bomb():
    return gzip.compress(b"a,churn\n" + b"0" * 110_000_000, 6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make_content", "code", "pattern"),
    [
        (lambda: "", "empty-file", None),
        (lambda: HEADER, "no-rows", None),
        (lambda: np.random.default_rng(0).bytes(9999), "not-a-table", None),
        (lambda: '[{"churn": 1}]', "unsupported-format", "JSON"),
        (lambda: gzip.compress(CANONICAL_CSV.encode())[:-99], "damaged-archive", None),
        (lambda: b"PAR1 and no more", "damaged-parquet", None),
        (lambda: b"PK\x03\x04 and no more", "damaged-archive", None),
        (lambda: CANONICAL_CSV + "7,NA,Basic,1,2,3,4,5,Yes\n", "ragged-row", "row 122 .* 9 cells"),
        (lambda: CANONICAL_CSV + "7,NA,Bas", "ragged-row", "row 122 .* 3 cells"),
        (lambda: "churn," + ",".join(f"x{index}" for index in range(2000)) + "\n", "too-many-columns", "2,000"),
        (lambda: CANONICAL_CSV + f"7,NA,{'x' * 3_000_000},1,2,,Yes\n", "cell-too-long", "1 MB"),
        (make_gzip_bomb, "compression-ratio-exceeded", "200"),
    ],
)
def test_an_unreadable_file_raises_a_specific_error(project, make_content, code, pattern):
    with raises_error(code, match=pattern):
        project.read(make_content())


@pytest.mark.slow
@settings(derandomize=True, deadline=None, max_examples=40, database=None, suppress_health_check=list(HealthCheck))
@given(
    delimiter=st.sampled_from(",;\t|"),
    number_separators=st.sampled_from([("", "."), (",", "."), (".", ","), (" ", ","), ("", ",")]),
    date_format=st.sampled_from(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d %B %Y"]),
    line_end=st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    quoting=st.sampled_from([0, 1]),
    title=st.sampled_from(["", "Customers, by churn\n", "Export\n\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    compress=st.sampled_from([bytes, gzip.compress]),
    column_order=st.permutations(TABLE.columns.tolist()),
)
def test_any_dialect_gives_the_same_model(
    project, delimiter, number_separators, date_format, line_end, quoting, title, encoding, compress, column_order
):
    def fit_coefficients(content):
        rows = project.run(content, LINEAR_SETTINGS, through="train").model.build_coefficient_table()
        return {row.term: row.coefficient for row in rows}

    table = TABLE.assign(
        Bill=TABLE.Bill.map(make_number_formatter(*number_separators)), Joined=TABLE.Joined.dt.strftime(date_format)
    )[column_order]
    text = title + table.to_csv(index=False, sep=delimiter, quoting=quoting)
    assert fit_coefficients(compress(text.replace("\n", line_end).encode(encoding))) == pytest.approx(
        fit_coefficients(CANONICAL_CSV)
    )
