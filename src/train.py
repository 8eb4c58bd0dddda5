"""Stage 4: fit the final model, and cross-validate it to get out-of-fold predictions."""

from contextlib import nullcontext

import numpy as np

from churnlab.core import paths
from churnlab.core.config import load_params
from churnlab.core.filesystem import save_typed, write_csv
from churnlab.core.terminal import print_message, print_warning, run_as_program
from churnlab.core.text import pluralize
from churnlab.data.backends import start_worker_processes
from churnlab.data.dataset import CURRENT_CUSTOMERS_DIRECTORY
from churnlab.model.cross_validation import FoldSplitter, fit_with_cross_validation, should_use_workers
from churnlab.model.encoder_fitting import load_encoding
from churnlab.model.fitting import attach_scoring_metadata
from churnlab.model.model import Model
from churnlab.model.training_set import TrainingSet
from churnlab.preprocessing.preprocessor import load_dataset

MAX_COST_POINTS = 200  # heuristic: enough to plot the cost as a smooth line


def main() -> None:
    params = load_params(paths.PARAMS).train
    dataset, schema = load_dataset(paths.TABLE)
    folds = np.load(paths.FOLDS)
    training_set = TrainingSet.from_dataset(dataset, schema, folds)
    splitter = FoldSplitter.from_dataset(training_set.sample, dataset, schema, folds)
    use_workers = should_use_workers(dataset.row_count * len(schema.features), params)
    with start_worker_processes(splitter) if use_workers else nullcontext():
        features = load_encoding(paths.ENCODING)
        result = fit_with_cross_validation(training_set, features, splitter, schema.features, params)
    current_customers = load_dataset(paths.TABLE / CURRENT_CUSTOMERS_DIRECTORY)[0] if schema.timeline else None
    model = attach_scoring_metadata(result.final_fit.model, dataset, schema, training_set.sample, current_customers)

    model.save(paths.MODEL)
    save_typed(paths.FOLD_MODELS, result.fold_models, list[Model])
    np.save(paths.OUT_OF_FOLD, result.out_of_fold_log_odds)
    write_csv(paths.COEFFICIENTS, model.build_coefficient_table(), ["term", "coefficient", "per_unit", "kind"])
    write_costs(result.final_fit.costs)
    print_summary(model, result.fold_models)


def write_costs(costs: list[float]) -> None:
    """Write the solver's cost at up to MAX_COST_POINTS evenly spaced steps."""
    steps = np.unique(np.linspace(0, len(costs) - 1, MAX_COST_POINTS).round().astype(int)).tolist()
    rows = ({"step": step, "cost": float(costs[step])} for step in steps)
    write_csv(paths.PLOTS / "cost.csv", rows, ["step", "cost"])


def print_summary(model: Model, fold_models: list[Model]) -> None:
    """Print the term counts, and warn if any fit did not converge."""
    kinds = [shape.kind for shape in model.shapes]
    print_message(
        f"Fitted {pluralize(len(model.coefficients), 'term')}, including {pluralize(kinds.count('curve'), 'spline')} "
        f"and {pluralize(kinds.count('pair'), 'interaction')}, with {model.solver} at C = {model.C:g}."
    )
    if not (model.converged and all(fold_model.converged for fold_model in fold_models)):
        scope = " in some cross-validation folds" if model.converged else ""
        print_warning(f"{model.solver} did not converge{scope}. Lower train.C, or change train.solver.")


if __name__ == "__main__":
    with run_as_program():
        main()
