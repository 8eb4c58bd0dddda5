"""Benchmark `predict_proba` on a DataFrame against a scikit-learn pipeline with one-hot encoding."""

import timeit

import pandas as pd
from harness import LARGE_ROW_COUNT
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import churnlab


def _make_sklearn_pipeline():
    preprocessor = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), make_column_selector(dtype_include="number")),
        (OneHotEncoder(handle_unknown="ignore"), make_column_selector(dtype_exclude="number")),
    )
    return make_pipeline(preprocessor, LogisticRegression(max_iter=1000))


def _measure_min_seconds(model, frame, repeat_count):
    return min(timeit.repeat(lambda: model.predict_proba(frame), number=1, repeat=repeat_count))


def measure_prediction(context):
    """Compare the latency for one row and for a million rows."""
    yield ["predict_proba, Telco", "churnlab, ms", "Peer, ms", "Times faster"]
    frame = pd.read_csv(context.prepare_table("Telco", LARGE_ROW_COUNT), nrows=1_000_000).drop(columns="customerID")
    labels = frame.pop("Churn")
    models = [
        model.fit(frame[:7000], labels[:7000]) for model in (churnlab.ChurnClassifier(), _make_sklearn_pipeline())
    ]
    for row_count, repeat_count in ((1, 200), (len(frame), 3)):
        seconds, peer_seconds = (_measure_min_seconds(model, frame[:row_count], repeat_count) for model in models)
        yield [row_count, 1000 * seconds, 1000 * peer_seconds, peer_seconds / seconds]
