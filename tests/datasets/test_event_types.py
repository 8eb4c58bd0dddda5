"""E-mail addresses and people's names never become event types."""

from functools import partial
from itertools import product

import numpy as np
import pandas as pd
import pytest
from logged_business import LOG, run_pipeline

from churnlab.core.config import ParseOptions
from churnlab.data.problem_spec import EventLogSpec
from churnlab.data.row_batch import CategoricalArray, RowBatch
from churnlab.datasets.customer_index import CustomerIndex
from churnlab.datasets.event_aggregation import sum_events
from churnlab.datasets.event_logs import INFERENCE_ROW_COUNT, LogFile, infer_log_spec
from churnlab.io.dataframe import DataFrameAdapter, to_table_source

ROW_COUNT = INFERENCE_ROW_COUNT + 1000
CUSTOMER_IDS = [f"C{index}" for index in range(50)]
CUSTOMER_INDEX = CustomerIndex.from_records(RowBatch(50, {"id": CategoricalArray(np.arange(50), CUSTOMER_IDS)}), "id")
ADDRESSES = [f"agent{index}@example.com" for index in range(60)]
FULL_NAMES = list(map(" ".join, product(["Ada", "Bo", "Cy", "Di"], ["Lund", "Moss", "Ng"])))
EVENT_TYPES = ["login", "order"]


def make_log(columns):
    """Sorted by customer. Each column's values are repeated to fill it."""
    table = pd.DataFrame({"id": np.repeat(CUSTOMER_IDS, ROW_COUNT // 50), "at": "2024-01-31"})
    table = table.assign(**{name: np.resize(values, ROW_COUNT) for name, values in columns.items()})
    return LogFile("app", partial(to_table_source, DataFrameAdapter(table).to_arrow(list(table))))


def find_type_column(columns):
    return infer_log_spec(make_log(columns), ParseOptions(), "id", CUSTOMER_INDEX).type_column


@pytest.mark.parametrize(
    ("name", "values"),
    [
        *((name, ["ada", "bo"]) for name in ("agent", "user_name", "assigned_to", "handledBy", "event_owner", "email")),
        *((name, FULL_NAMES) for name in ("name", "who", "event_host")),
        ("name", ["Ada", "Bo"]),
        ("who", [*FULL_NAMES[:6:2], "unassigned"]),
        ("who", ADDRESSES[:3]),
        ("who", [f"Ada <{address}>" for address in ADDRESSES[:30]]),
        ("type", ADDRESSES[:30]),
        ("who", np.repeat(ADDRESSES[:50], ROW_COUNT // 50)),
        ("who", ["system"] * INFERENCE_ROW_COUNT + FULL_NAMES),
    ],
)
def test_a_column_of_people_is_not_the_type_column(name, values):
    assert find_type_column({name: values}) is None
    assert find_type_column({name: values, "step": EVENT_TYPES}) == "step"


@pytest.mark.parametrize(
    ("name", "values"),
    [
        *((name, ["Password Reset", "Page Viewed"]) for name in ("event_name", "agent_action", "email_type")),
        *((name, EVENT_TYPES) for name in ("name", "page_name", "email_status", "device")),
        ("status", ["Payment Failed", "Payment Succeeded"]),
        ("event", EVENT_TYPES * 200 + ADDRESSES),
    ],
)
def test_event_types_are_not_mistaken_for_people(name, values):
    assert find_type_column({name: values}) == name


def test_addresses_among_event_types_reach_neither_reports_nor_the_model(project):
    addresses = np.resize(ADDRESSES[:2], len(LOG))
    actions = LOG.action.mask(LOG.index % 9 == 0, addresses).mask(LOG.index % 9 == 1, "sent to " + addresses)
    run_pipeline(project.set({"train.rules": 0, "train.C": 1}), LOG.assign(action=actions), through="train")
    assert project.model.problem.logs[0].event_types == ["login", "order", "other events"]
    assert not any(b"example.com" in content for content in project.read_files("reports", "models").values())


def test_a_stored_model_keeps_its_event_types():
    log = EventLogSpec("app", "id", "at", "event", [], {}, event_types=ADDRESSES[:1])
    totals, _ = sum_events(make_log({"event": ADDRESSES[:2]}), log, ParseOptions(), CUSTOMER_INDEX, np.array([0]))
    assert list(totals.event_types.values()) == [ADDRESSES[0], "other events"]
    assert totals.counts.sum(axis=(1, 2)).tolist() == [ROW_COUNT / 2] * 2
