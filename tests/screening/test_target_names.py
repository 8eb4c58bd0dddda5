"""Which target names determine the positive class of yes/no labels."""

from collections import Counter

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support import make_dataset, raises_error

from churnlab import ChurnClassifier
from churnlab.screening.labels import resolve_class_labels

AMBIGUOUS_NAMES = """Subscriber Status is_customer outcome subscriber_label department party Renewed not_churned
notchurned NeverCancelled churn_free ungekündigt nicht_gekündigt não_cancelado 未流失"""
CHURN_NAMES = """Churn Churn? Exited Attrition_Flag left is_canceled ISCANCELED hasleft dropout dropped_out unsubscribed
gekündigt Kuendigung Kundenabwanderung résilié Baja abandono evasão disdetta opgezegd отток 是否流失 解約 이탈
free_trial_churn cancelled_without_notice dropout_sem_1 y y_train label Target TARGET_FLAG"""
FRAME_TYPES = [pd.DataFrame, pl.DataFrame, pa.table]


@pytest.mark.parametrize("yes_count", [20, 50, 80])
@pytest.mark.parametrize(("yes", "no"), [("YES", "NO"), ("true", "false"), ("1", "0"), ("ja", "nein"), ("x", "")])
def test_yes_no_labels_need_positive_unless_the_name_means_churn(yes, no, yes_count):
    counts = Counter({yes: yes_count, no: 100 - yes_count})
    for name in AMBIGUOUS_NAMES.split():
        with raises_error("ambiguous-positive-label", match=f"'{name}'.*--positive"):
            resolve_class_labels(name, counts, None)
        assert resolve_class_labels(name, counts, [no]).positive == [no]
    for name in CHURN_NAMES.split():
        assert resolve_class_labels(name, counts, None).positive == [yes], name


def test_descriptive_labels_need_no_descriptive_name():
    assert resolve_class_labels("Subscriber", Counter(Cancelled=80, Active=20), None).positive == ["Cancelled"]


@pytest.mark.parametrize("make_frame", FRAME_TYPES)
def test_the_column_name_of_a_one_column_y_is_checked(make_frame):
    table = make_dataset(200)
    labels = table.pop("churn").map({1: "Yes", 0: "No"}).tolist()
    for name in ("retained", "Subscriber", "name"):
        model = ChurnClassifier(C=1, rules=0).fit(table, make_frame({name: labels}))
        with pytest.raises(ValueError, match=f"Yes.*'{name}'|'{name}'.*Yes"):
            model.explain(table)
    model.fit(table, make_frame({"Exited": labels})).explain(table)
    assert (model.model_.target, model.churn_label_) == ("Exited", "Yes")


def test_a_positional_column_label_is_not_a_target_name():
    table = make_dataset(200)
    labels = table.pop("churn").to_frame(4)
    assert ChurnClassifier(C=1, rules=0).fit(table, labels).model_.target == "churn"
