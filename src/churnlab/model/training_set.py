"""The rows that a model is trained on."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from churnlab.data.dataset import Dataset
from churnlab.data.parallel import BatchCollection
from churnlab.data.row_batch import Array, RowBatch
from churnlab.data.schema import Schema
from churnlab.model.splitting import TEST, TRAIN_ONLY, UNSAMPLED
from churnlab.preprocessing.encoders import FeatureEncoder, prepare_batch


@dataclass(frozen=True)
class TrainingSet:
    """All training rows in batches, and a sample of them in memory. Unless the table is large, the two are equal."""

    batches: BatchCollection[RowBatch]
    sample: RowBatch

    @staticmethod
    def from_batch(batch: RowBatch) -> TrainingSet:
        """Return a training set whose sample is all of `batch`."""
        return TrainingSet(BatchCollection.from_memory([batch], batch.size), batch)

    @staticmethod
    def from_dataset(dataset: Dataset, schema: Schema, folds: Array) -> TrainingSet:
        """Return the feature columns of the training rows. `folds` holds each row's code from `assign_folds`."""
        names = [column.name for column in schema.features]
        sample = dataset.gather(names, folds >= TRAIN_ONLY)
        if (folds == UNSAMPLED).any():
            return TrainingSet(dataset.load_batches(names, folds != TEST), sample)
        return TrainingSet.from_batch(sample)

    def prepare(self, features: Sequence[FeatureEncoder]) -> TrainingSet:
        """Return a copy with `prepare_batch` applied to the sample, and lazily to the other rows."""
        sample = prepare_batch(features, self.sample)
        if sample.size == self.batches.row_count:
            return TrainingSet.from_batch(sample)
        return TrainingSet(self.batches.derive(partial(_prepare_batches, features)), sample)


def _prepare_batches(features: Sequence[FeatureEncoder], batch: RowBatch) -> list[RowBatch]:
    return [prepare_batch(features, batch)]
