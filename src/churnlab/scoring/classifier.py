"""The pipeline's typing, screening and fitting, as a scikit-learn classifier."""

import warnings
from collections import Counter
from dataclasses import fields, replace
from functools import partial
from os import PathLike
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_array, check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from churnlab.core.config import Params, validate_params
from churnlab.core.exceptions import ChurnlabError
from churnlab.core.text import format_list
from churnlab.data.backends import limit_blas_threads
from churnlab.data.formatting import format_day
from churnlab.data.row_batch import Array
from churnlab.data.schema import ExclusionReason
from churnlab.datasets.as_of_resolution import parse_as_of
from churnlab.datasets.labeled_table import LabeledTable
from churnlab.datasets.problem import TrainingInputs
from churnlab.io.dataframe import DataFrameAdapter, is_table, to_table_source
from churnlab.model.encoder_fitting import fit_encoders
from churnlab.model.fitting import attach_scoring_metadata, train_model
from churnlab.model.model import Model
from churnlab.model.splitting import SplitInput, assign_all_to_training
from churnlab.model.training_set import TrainingSet
from churnlab.scoring.frame_scoring import DateArgument, LoadedModel
from churnlab.screening.labels import infer_positive_label
from churnlab.screening.table_screening import Selection

DEFAULT_TARGET = "churn"


class ChurnClassifier(ClassifierMixin, BaseEstimator):
    """A logistic GAM with pairwise interactions, for a raw table with text, dates, missing values, ids and leakage.

    Parameters
    ----------
    C, solver, rules, prune : as under `train` in params.yaml.
    columns, exclude : as under `features` in params.yaml.
    as_of : the day that every table describes, unless a call gives another. A fold may be too small to show it.
    allow_shift : whether to score a table whose mean risk is far from training's, as partial dependence may need.

    Attributes
    ----------
    classes_ : the two labels, sorted. They are the columns of `predict_proba`.
    churn_label_ : the label that denotes churn, inferred from its text; otherwise `classes_[1]`.
    columns_ : a frame with each column's role and the reason for it.
    model_ : the fitted model, as `churnlab.load_model` gives it.
    """

    def __init__(
        self,
        C: float | str = "auto",
        solver: str = "newton",
        rules: int = 25,
        prune: float | None = None,
        columns: Any = "auto",
        exclude: Any = (),
        as_of: DateArgument = None,
        allow_shift: bool = False,
    ) -> None:
        self.C = C
        self.solver = solver
        self.rules = rules
        self.prune = prune
        self.columns = columns
        self.exclude = exclude
        self.as_of = as_of
        self.allow_shift = allow_shift

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        """Fit to `X`: a pandas, polars or Arrow table, or an array, whose columns are then named x0, x1, ..."""
        frame = DataFrameAdapter(X if is_table(X) else _to_frame(X).add_prefix("x"))
        if not frame.names:
            raise ChurnlabError("X has no columns. Give it at least one to learn from.", code="no-columns")
        target, y = _unpack_target(y)
        y = _validate_labels(y, frame.row_count)
        classes = np.unique(y)
        churn_label = _find_churn_label(target, classes)

        label_column = f"{target} label" if target in frame.names else target  # X may hold it too, as a leak
        params = self._build_params(label_column, frame.categorical_columns)
        table = frame.to_arrow(frame.names).append_column(label_column, pa.array((y == churn_label).astype(np.int8)))
        selection = LabeledTable.build_training_set(
            TrainingInputs(to_table_source(table), partial(to_table_source, table), params)
        )
        model = _fit_model(selection, params)

        # Set the attributes last, so that a failed fit leaves the estimator unchanged.
        self.model_ = replace(
            model,
            target=target,
            churn_labels=[str(churn_label)],
            stay_labels=[str(label) for label in classes if label != churn_label],
        )
        self.classes_, self.churn_label_ = classes, churn_label
        self.n_features_in_ = len(frame.names)
        if is_table(X):
            self.feature_names_in_ = np.array(frame.names, object)
        elif hasattr(self, "feature_names_in_"):  # from an earlier fit
            del self.feature_names_in_
        columns = [column for column in selection.schema.columns if column.role != "target"]
        self.columns_ = pd.DataFrame(
            {
                "role": [column.role for column in columns],
                "reason": [column.screening.description for column in columns],
            },
            index=pd.Index([column.name for column in columns], name="column"),
        )
        _emit_warnings(selection, self.model_)
        return self

    def decision_function(self, X: Any, as_of: DateArgument = None, allow_shift: bool = False) -> Array:
        """Return each row's log-odds of `classes_[1]`."""
        table = self._align_columns(X)
        log_odds = self.model_.decision_function(
            table, as_of or self.as_of, allow_shift=allow_shift or self.allow_shift
        )
        return log_odds if self.churn_label_ == self.classes_[1] else -log_odds

    def predict_proba(self, X: Any, as_of: DateArgument = None, allow_shift: bool = False) -> Array:
        """Return the class probabilities, with shape (rows, 2) and in the order of `classes_`."""
        table = self._align_columns(X)
        probabilities = self.model_.predict_proba(
            table, as_of or self.as_of, allow_shift=allow_shift or self.allow_shift
        )
        return probabilities if self.churn_label_ == self.classes_[1] else probabilities[:, ::-1]

    def predict(self, X: Any, as_of: DateArgument = None, allow_shift: bool = False) -> Array:
        """Return each row's more probable label."""
        is_second = self.decision_function(X, as_of, allow_shift) > 0
        return self.classes_[is_second.astype(int)]

    def explain(self, X: Any, as_of: DateArgument = None, allow_shift: bool = False) -> pd.DataFrame:
        """Return each column's contribution to each row's log-odds of churn, relative to `model_.baseline`."""
        table = self._align_columns(X)
        self._check_churn_label()
        return self.model_.explain(table, as_of or self.as_of, allow_shift=allow_shift or self.allow_shift)

    def save(self, path: str | PathLike[str]) -> None:
        """Write a model.json, for `churnlab.load_model` and `churnlab score --model`."""
        check_is_fitted(self)
        self._check_churn_label()
        self.model_.save(path)

    def _check_churn_label(self) -> None:
        """The probability of each label is right either way, but reasons and call lists would be inverted."""
        target, labels = self.model_.target or DEFAULT_TARGET, Counter(map(str, self.classes_))
        is_yes_or_no = infer_positive_label(DEFAULT_TARGET, labels)
        if is_yes_or_no and not infer_positive_label(target, labels):
            raise ChurnlabError(
                f"{self.churn_label_} under {target!r} may mean that a customer stayed. "
                f"Fit again with a y that is true for churned customers, and name it {DEFAULT_TARGET!r}.",
                code="ambiguous-positive-label",
            )

    def _build_params(self, target: str, categoricals: list[str]) -> Params:
        settings = {name: _to_builtin(value) for name, value in self.get_params().items()}
        features = {name: settings.pop(name) for name in ("columns", "exclude")} | {"categorical": categoricals}
        del settings["allow_shift"]
        day = parse_as_of(settings.pop("as_of"))
        data = {"target": target, "positive": 1, "as_of": "auto" if day is None else format_day(day)}
        return validate_params({"data": data, "features": features, "train": settings})

    def _align_columns(self, X: Any) -> Any:
        """Columns are matched by name where both fitting and `X` have names, and otherwise by position."""
        check_is_fitted(self)
        names = getattr(self, "feature_names_in_", None)
        if is_table(X) and names is not None:
            return X
        frame = X if isinstance(X, pd.DataFrame) else _to_frame(X)
        if frame.shape[1] != self.n_features_in_:
            raise ChurnlabError(
                f"X has {frame.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input.",
                code="feature-count-mismatch",
            )
        return frame.set_axis([f"x{index}" for index in range(frame.shape[1])] if names is None else names, axis=1)


def _to_frame(X: Any) -> pd.DataFrame:
    return pd.DataFrame(check_array(X, dtype=None, ensure_all_finite=False))


def _to_builtin(value: Any) -> Any:
    """Convert a parameter to what YAML would give: grids hold NumPy scalars, and column names may be any sequence."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return list(value) if isinstance(value, tuple | set) else value


def _unpack_target(y: Any) -> tuple[str, Any]:
    """Return the name and the labels of `y`. A one-column table counts as its column. Integer names are ignored."""
    if is_table(y) and not isinstance(y, pd.DataFrame):
        frame = DataFrameAdapter(y)
        y = frame.to_arrow(frame.names).to_pandas()
    if isinstance(y, pd.DataFrame) and y.shape[1] == 1:
        y = y.iloc[:, 0]
    name = getattr(y, "name", None)
    return DEFAULT_TARGET if pd.api.types.is_integer(name) else str(name or DEFAULT_TARGET), y


def _validate_labels(y: Any, row_count: int) -> Array:
    if y is None:
        raise ChurnlabError(
            "ChurnClassifier requires y to be passed, but the target y is None.", code="target-required"
        )
    if isinstance(y, pd.Series):
        y = y.to_numpy()  # scikit-learn would make floats of nullable booleans and whole numbers
    labels = column_or_1d(y, warn=True)
    check_consistent_length(labels, np.empty(row_count))
    if pd.isna(labels).any():
        raise ChurnlabError("y has missing values (NaN). Drop those rows, or label them.", code="missing-labels")
    if labels.dtype == object:  # as True and False are, once the missing values among them have been dropped
        labels = pd.Series(labels).infer_objects().to_numpy()
        if labels.dtype == object and pd.api.types.infer_dtype(labels) != "string":
            raise ChurnlabError(
                "y mixes types of label, such as text and numbers. Give y.astype(str).", code="mixed-label-types"
            )
    check_classification_targets(labels)
    class_count = len(np.unique(labels))
    if class_count > 2:
        raise ChurnlabError(
            f'Only binary classification is supported, and y has {class_count} classes. Give y == "Left".',
            code="too-many-classes",
        )
    if class_count < 2:
        raise ChurnlabError("y has only one class. Expected both churned and retained customers.", code="single-class")
    return labels


def _find_churn_label(target: str, classes: Array) -> Any:
    """Return the class that denotes churn, inferred from its text; otherwise the second class."""
    labels = list(map(str, classes))
    stated = infer_positive_label(target, Counter(labels))
    return classes[labels.index(stated) if stated else 1]


def _fit_model(selection: Selection, params: Params) -> LoadedModel:
    dataset, schema = selection.dataset, selection.schema
    training = TrainingSet.from_dataset(
        dataset, schema, assign_all_to_training(SplitInput.from_dataset(dataset, schema))
    )
    with limit_blas_threads():
        features = fit_encoders(training, schema.features)
    model = attach_scoring_metadata(
        train_model(training, features, params.train).model, dataset, schema, training.sample
    )
    return LoadedModel(**{field.name: getattr(model, field.name) for field in fields(Model)})


def _emit_warnings(selection: Selection, model: LoadedModel) -> None:
    messages = list(selection.warnings)
    if leaks := [
        column.name for column in selection.schema.columns if column.screening.reason == ExclusionReason.TARGET_LEAKAGE
    ]:
        messages.append(f"Excluded for target leakage: {format_list(leaks)}. To use one, list it in `columns`.")
    if not selection.schema.features:
        messages.append("No usable column remains, so every row gets the average risk. `columns_` says why.")
    for message in messages:
        warnings.warn(message, stacklevel=3)
    if not model.converged:
        warnings.warn(f"{model.solver} did not converge. Lower C, or change solver.", ConvergenceWarning, stacklevel=3)
