"""The design that all id, sentinel and leakage detectors share.

A detector is a named test that compares one statistic of a column with a threshold, provided that its preconditions
hold. Detectors with the same input type form a registry, in which the order of registration is the order of precedence.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from churnlab.data.schema import ExclusionReason, ScreeningResult


@dataclass(frozen=True)
class Detection:
    """A statistic that crossed its threshold. Both are written to reports/, so neither may be a customer's value."""

    statistic: float
    threshold: float


type DetectFunction[Input] = Callable[[Input], Detection | None]


def detect_at_least(statistic: float, threshold: float) -> Detection | None:
    """Return a detection if `statistic` ≥ `threshold`."""
    return Detection(statistic, threshold) if statistic >= threshold else None


def detect_above(statistic: float, threshold: float) -> Detection | None:
    """Return a detection if `statistic` > `threshold`."""
    return Detection(statistic, threshold) if statistic > threshold else None


def detect_below(statistic: float, threshold: float) -> Detection | None:
    """Return a detection if `statistic` < `threshold`."""
    return Detection(statistic, threshold) if statistic < threshold else None


@dataclass(frozen=True)
class Detector[Input]:
    """A named test, with the reason and the description that a column gets when it fires."""

    name: str
    reason: ExclusionReason
    description: str  # a format string, which may use {statistic}
    detect: DetectFunction[Input]

    def run(self, column: Input) -> ScreeningResult | None:
        """Return the column's screening result, or None if the detector does not fire."""
        if (detection := self.detect(column)) is None:
            return None
        statistic, threshold = float(detection.statistic), float(detection.threshold)
        description = self.description.format(statistic=statistic)
        return ScreeningResult(self.reason, description, self.name, statistic, threshold)


class DetectorRegistry[Input]:
    """Detectors in order of precedence."""

    def __init__(self) -> None:
        self.detectors: list[Detector[Input]] = []

    def register(
        self, name: str, reason: ExclusionReason, description: str = ""
    ) -> Callable[[DetectFunction[Input]], DetectFunction[Input]]:
        """Return a decorator that appends its function to the registry as the detector `name`."""

        def append_detector(detect: DetectFunction[Input]) -> DetectFunction[Input]:
            self.detectors.append(Detector(name, reason, description, detect))
            return detect

        return append_detector

    def iter_results(self, column: Input) -> Iterator[ScreeningResult]:
        """Yield the result of each detector that fires. Detectors run lazily."""
        return filter(None, (detector.run(column) for detector in self.detectors))

    def run(self, column: Input) -> ScreeningResult | None:
        """Return the result of the first detector that fires, if any."""
        return next(self.iter_results(column), None)
