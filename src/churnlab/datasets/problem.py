"""The interface of a problem type. `LabeledTable`, `Subscriptions` and `Transactions` implement it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from churnlab.core.config import Params, ParseOptions
from churnlab.data.problem_spec import AsOf, ProblemSpec
from churnlab.data.row_batch import RowBatch
from churnlab.datasets.event_logs import LogFile
from churnlab.datasets.outcomes import Outcomes, ScoredCustomers
from churnlab.io.scan import ParsedBatch
from churnlab.io.table_source import SourceOpener, TableSource
from churnlab.preprocessing.encoders import FeatureEncoder
from churnlab.preprocessing.preprocessor import Preprocessor
from churnlab.screening.table_screening import Selection

AS_OF_REMEDY = "Give the date that it describes with --as-of (as_of in Python)."


class FittedModel(Protocol):
    """The part of `Model` that says how to read a new table."""

    @property
    def id(self) -> str | None: ...
    @property
    def target(self) -> str | None: ...
    @property
    def churn_labels(self) -> Sequence[str]: ...
    @property
    def stay_labels(self) -> Sequence[str]: ...
    @property
    def features(self) -> Sequence[FeatureEncoder]: ...
    @property
    def preprocessor(self) -> Preprocessor: ...
    @property
    def problem(self) -> ProblemSpec: ...


@dataclass(frozen=True)
class TrainingInputs:
    source: TableSource  # newly opened
    reopen: SourceOpener
    params: Params
    logs: Sequence[LogFile] = ()
    output_directory: Path | None = None  # for the dataset's partitions; None keeps a labelled table in memory


@dataclass(frozen=True)
class Export:
    """A table of customers to score or to review, with the model's SQL transform applied."""

    source: TableSource  # newly opened
    reopen: SourceOpener
    parse_options: ParseOptions = field(default_factory=ParseOptions)
    as_of: float | None = None  # as the user stated it
    logs: Sequence[LogFile] = ()


@dataclass(frozen=True, kw_only=True)
class ScoringSet(ABC):
    """The rows to score, parsed but not yet preprocessed."""

    as_of: AsOf | None
    notes: list[str] = field(default_factory=list)  # counts of events that were ignored
    problems: list[str] = field(default_factory=list)  # reasons to refuse the export

    @abstractmethod
    def scan[T, U](
        self, process: Callable[[RowBatch, ParsedBatch | None], T], consume: Callable[[Iterator[T]], U]
    ) -> tuple[U, list[str]]:
        """Call `process` on each batch and `consume` on the results, in order. Return its output, and warnings.

        If the rows are those of the table, `process` also gets their cells. `consume` may be called a second time.
        """


@dataclass(frozen=True)
class ProblemType[Spec](ABC):
    """How one kind of customer data yields training rows, rows to score, and observed outcomes."""

    model: FittedModel
    spec: Spec

    @classmethod
    @abstractmethod
    def build_training_set(cls, inputs: TrainingInputs) -> Selection:
        """Read, screen and label the training data. The result's schema holds the problem's specification."""

    @abstractmethod
    def build_scoring_set(self, export: Export, extra_columns: Sequence[str] = ()) -> ScoringSet:
        """Build the rows to score, with the model's features and the numeric `extra_columns`."""

    @abstractmethod
    def observe_outcomes(self, export: Export, scored: ScoredCustomers) -> Outcomes:
        """Find in a later `export` which of the customers who were `scored` have churned."""
