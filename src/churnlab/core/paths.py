"""The stages' input and output paths, relative to the working directory. dvc.yaml lists the same paths."""

from pathlib import Path

MODEL_STAGES = ["download", "select_features", "split", "train", "evaluate"]  # all but the report

PIPELINE = Path("dvc.yaml")
LOCK = Path("dvc.lock")
PARAMS = Path("params.yaml")
RAW = Path("data/raw")
SOURCE = RAW / "source.json"
EVENTS = Path("data/events")
TABLE = Path("data/table")
SPLIT = Path("data/split")
FOLDS = SPLIT / "folds.npy"
ENCODING = SPLIT / "encoding.json"
SPLIT_SUMMARY = SPLIT / "summary.json"
FOLD_RESULTS = Path("data/folds")
OUT_OF_FOLD = FOLD_RESULTS / "out_of_fold.npy"
FOLD_MODELS = FOLD_RESULTS / "models.json"
MODEL = Path("models/model.json")
DECISION = Path("models/decision.json")
REPORTS = Path("reports")
PLOTS = REPORTS / "plots"
METRICS = REPORTS / "metrics.json"
CROSS_VALIDATION = REPORTS / "cross_validation.json"
FINDINGS = REPORTS / "findings.json"
IMPORTANCE = REPORTS / "importance.csv"
SEGMENTS = REPORTS / "segments.csv"
COEFFICIENTS = REPORTS / "coefficients.csv"
FIGURES = REPORTS / "figures"
