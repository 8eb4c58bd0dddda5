"""The rendered pages: escaping, offline use, the summary's warnings, and isolation of the report stage."""

import re
import shutil
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from playwright.sync_api import sync_playwright
from support import ROOT, Project, add_labels, make_dataset

from churnlab.cli.score import score
from churnlab.core import paths
from churnlab.core.filesystem import load_typed
from churnlab.evaluation.findings import Findings
from churnlab.model.splitting import TEST

SPECIAL_STRINGS = ["<script>alert(1)</script>", "a | b", "$x^$", "=1+1", "[link](//x) *y* 顧客"]
CAMPAIGN_SETTINGS = {"campaign.contact_cost": 10, "campaign.save_rate": 0.3, "campaign.customer_value": 200}


@pytest.fixture(scope="module")
def escaping_project(tmp_path_factory):
    """A project whose column names and levels contain HTML, Markdown, TeX and spreadsheet syntax."""
    rng = np.random.default_rng(0)
    table = make_dataset(3000, slopes=[0] * 5).drop(columns="churn").set_axis(SPECIAL_STRINGS, axis=1)
    levels = rng.integers(0, 5, 3000)
    log_odds = table.sum(axis=1) / 2 + levels / 2 + 3 * ((table["a | b"] > 0) & (levels == 0)) - 2
    table = add_labels(table.assign(plan=np.array(SPECIAL_STRINGS)[levels]), log_odds, rng)
    project = Project.create_bare(tmp_path_factory.mktemp("escaping_project"))
    return project.run(table.assign(status=table["churn"]), CAMPAIGN_SETTINGS, through="report")


@pytest.mark.slow
@pytest.mark.parametrize("width", [1280, 360])
def test_html_loads_offline_fits_the_viewport_and_escapes_text(escaping_project, width):
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("install Chromium to test the page in a browser")
    url, requests, problems = (escaping_project / "reports/report.html").as_uri(), [], []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(viewport={"width": width, "height": 800})
        page.on("request", lambda request: requests.append(request.url))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda problem: problems.append(problem))
        page.goto(url)
        assert requests == [url]
        assert problems == []
        assert page.evaluate("document.documentElement.scrollWidth") == width
        assert page.title().startswith("customers.csv: ")
        assert page.locator("script").count() == 0
        assert set(SPECIAL_STRINGS) <= set(page.locator("td").all_text_contents())
        assert set(SPECIAL_STRINGS) <= set(page.locator("svg text").all_text_contents())


def test_markdown_escapes_text(escaping_project):
    tokens = MarkdownIt("commonmark").enable("table").parse((escaping_project / "reports/report.md").read_text())
    spans = [child for token in tokens for child in token.children or []]
    assert {span.type for span in spans} == {"text", "image", "strong_open", "strong_close"}
    assert set(SPECIAL_STRINGS) <= {span.content for span in spans}
    for image in (span.attrs["src"] for span in spans if span.type == "image"):
        assert not ElementTree.parse(escaping_project / "reports" / image).findall(".//{*}script")


def test_csv_outputs_escape_formulas(escaping_project):
    score(
        escaping_project / "calls.csv", escaping_project / "customers.csv", model=escaping_project / "models/model.json"
    )
    assert escaping_project.read_csv("calls.csv")["reason_1"].str.startswith("'=1+1 is ").any()
    for path in [escaping_project / "calls.csv", *(escaping_project / "reports").glob("*.csv")]:
        assert not escaping_project.read_csv(path, dtype=str).stack().str.startswith("=").any()


def read_summary(project):
    return (project / "reports/report.md").read_text().split("## Who leaves")[0].split("## What to do")[0]


def test_summary_has_answers_and_cautions(escaping_project):
    text, split = read_summary(escaping_project), load_typed(escaping_project / paths.FINDINGS, Findings).split
    assert f"{split.churners:,} of 3,000 customers left" in text
    assert "per 1,000 customers" in text
    assert "giving the answer away: status" in text
    assert "synthetic" not in text


@pytest.mark.slow
def test_sample_report_has_a_banner_and_no_profit_or_customer_ids(first_run):
    assert "synthetic sample" in read_summary(first_run)
    assert "per 1,000" not in (first_run / "reports/report.md").read_text()
    assert not any(re.search(rb"SYN-\d", content) for content in first_run.read_files("reports", "models").values())


def test_model_without_signal_reports_no_drivers(project):
    text = read_summary(project.run(make_dataset(300, slopes=(0, 0, 0)), through="report"))
    assert "No, not yet." in text
    assert "x0" not in text


def test_warnings_count_duplicate_unlabeled_and_test_rows(project):
    table = make_dataset(200)
    unlabeled_rows = make_dataset(30, seed=1).assign(churn=None)
    project.run(pd.concat([table, table[:20], unlabeled_rows]), through="report")
    text, test_set = read_summary(project), pd.concat([table, table[:20]])[project.folds == TEST]
    markdown = (project / "reports/report.md").read_text()
    assert "Exact copies of another row: 20." in markdown
    assert "30 rows have no label" in markdown
    assert f"only {test_set['churn'].sum()} leavers in {len(test_set)} rows" in markdown
    assert "3 warnings" in text
    positive_count = table["churn"].sum() + table["churn"][:20].sum()
    assert f"{positive_count} of 220 rows end in leaving. The rows cover 200" in text


def test_report_neither_reads_nor_modifies_rcparams(report, tmp_path):
    project = report.project.copy(tmp_path / "copy")
    with matplotlib.rc_context({"font.size": 30, "axes.facecolor": "black"}):
        original_params = matplotlib.rcParams.copy()
        project.run_stages("report")
        assert dict.items(matplotlib.rcParams) == dict.items(original_params)
    assert project.read_files("reports") == report.project.read_files("reports")


@pytest.mark.slow
def test_report_stage_imports_neither_arrow_nor_the_model(project):
    script = f"import runpy, sys; runpy.run_path({str(ROOT / 'src/report.py')!r}); print(*sys.modules)"
    modules = set(project.call("python", "-c", script).split())
    assert "churnlab.evaluation.findings" in modules
    assert not modules & {"pyarrow", "pandas", "scipy", "churnlab.model"}
