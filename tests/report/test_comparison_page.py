"""The values in the leaderboard and in the charts of an experiment comparison."""

import numpy as np
import pytest
from scipy import stats

from churnlab.evaluation.model_comparison import Experiment, rank_experiments
from churnlab.evaluation.plot_data import CalibrationPoint, RocPoint
from churnlab.report import style
from churnlab.report.comparison_charts import build_comparison_charts
from churnlab.report.leaderboard import build_leaderboard

FOLD_LOSSES = {1.0: [0.40, 0.42, 0.41], 0.1: [0.45, 0.48, 0.45]}  # by C


class FakeArtifacts:
    def load_curve(self, experiment, name, point_type):
        return {"roc": [RocPoint(0.2, 0.7)], "calibration": [CalibrationPoint(0.3, 0.4, 0.1, 0.6, 50)]}[name]

    def load_coefficients(self, experiment):
        return {"age": 2 * experiment.C}


@pytest.fixture
def groups():
    return rank_experiments(
        [
            Experiment(f"C{C}", "", "", {"train.C": C}, "same", losses, [[loss] for loss in losses], 0.8, 7, C)
            for C, losses in FOLD_LOSSES.items()
        ]
    )


def test_leaderboard_rows(groups):
    best, other = build_leaderboard(groups, {}).sections[0].tables[0].rows
    assert best == ["C1.0 ★", "best", "0.4100", "+0.0000", "0.800", "7", "1.0"]
    assert other[1:] == ["worse", "0.4600", "+0.0500", "0.800", "7", "0.1"]


def test_chart_data(groups, monkeypatch):
    monkeypatch.setattr(style, "to_svg", lambda axes: axes)
    axes_by_name = {chart.name: chart.svg for chart in build_comparison_charts(groups[0], FakeArtifacts())}
    intervals, _, markers = axes_by_name["train.C"].collections
    assert np.array(markers.get_offsets()) == pytest.approx(np.array([[1, 0.41], [0.1, 0.46]]))
    margin = stats.t.ppf(0.975, 2) * np.std([0.05, 0.06, 0.04], ddof=1) * np.sqrt(1 / 3 + 1 / 2)
    assert intervals.get_segments()[1][:, 1] == pytest.approx([0.46 - margin, 0.46 + margin])
    assert axes_by_name["train.C"].lines[-1].get_xydata()[0] == pytest.approx([1, 0.41])
    assert axes_by_name["paths"].lines[0].get_xydata().tolist() == [[0.1, 0.2], [1, 2]]
    assert axes_by_name["roc"].lines[-1].get_xydata().tolist() == [[0.2, 0.7]]
    assert axes_by_name["calibration"].lines[-1].get_xydata().tolist() == [[0.3, 0.4]]
