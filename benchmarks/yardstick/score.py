"""Scoring with pandas and scikit-learn, without reasons.

usage: python score.py fit TABLE TARGET ID; then python score.py score TABLE OUT ID
"""

import pickle
import sys
from pathlib import Path

import pandas as pd


def fit(path, target, customer):
    from sklearn.compose import make_column_selector, make_column_transformer
    from sklearn.impute import SimpleImputer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    table = pd.read_csv(path, na_values=[" "], nrows=50_000).drop(columns=customer)
    label = table.pop(target)
    numbers = make_pipeline(SimpleImputer(), StandardScaler()), make_column_selector(dtype_include="number")
    levels = OneHotEncoder(drop="first", sparse_output=False), make_column_selector(dtype_exclude="number")
    model = make_pipeline(make_column_transformer(numbers, levels), LogisticRegression(max_iter=1000))
    Path("pipeline.pkl").write_bytes(pickle.dumps(model.fit(table, label)))


def score(path, output, customer):
    table = pd.read_csv(path, na_values=[" "])
    probability = pickle.loads(Path("pipeline.pkl").read_bytes()).predict_proba(table)[:, 1]
    scores = {customer: table[customer], "probability": probability, "prediction": (probability >= 0.5).astype(int)}
    pd.DataFrame(scores).to_csv(output, index=False)


if __name__ == "__main__":
    {"fit": fit, "score": score}[sys.argv[1]](*sys.argv[2:])
