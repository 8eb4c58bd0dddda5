"""Stage 3: assign the rows to the test set and the folds, then fit the encoders to the training rows."""

import numpy as np

from churnlab.core import paths
from churnlab.core.config import load_params
from churnlab.core.filesystem import load_typed, save_typed
from churnlab.core.source_metadata import SourceMetadata
from churnlab.core.terminal import print_message, run_as_program
from churnlab.data.backends import limit_blas_threads
from churnlab.model.encoder_fitting import fit_encoders, save_encoding
from churnlab.model.splitting import SplitInput, assign_folds, summarize_split
from churnlab.model.training_set import TrainingSet
from churnlab.preprocessing.preprocessor import load_dataset


def main() -> None:
    params = load_params(paths.PARAMS)
    dataset, schema = load_dataset(paths.TABLE)
    split_input = SplitInput.from_dataset(dataset, schema, params.split.by_date)
    folds = assign_folds(split_input, params.split)
    with limit_blas_threads():
        features = fit_encoders(TrainingSet.from_dataset(dataset, schema, folds), schema.features)
    summary = summarize_split(split_input, folds, load_typed(paths.SOURCE, SourceMetadata).sha256)

    save_encoding(paths.ENCODING, features)
    np.save(paths.FOLDS, folds)
    save_typed(paths.SPLIT_SUMMARY, summary)
    print_message(
        f"Split {summary.method}: {summary.training_rows:,} training rows and {summary.test_rows:,} test rows."
    )
    if summary.customers_on_both_sides:
        print_message(f"{summary.customers_on_both_sides:,} customers have both training and test rows.")


if __name__ == "__main__":
    with run_as_program():
        main()
