"""Heat maps of interactions: level selection, the minimum cell size, and label layout."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from support import add_labels

from churnlab.core import paths
from churnlab.core.filesystem import load_typed
from churnlab.evaluation.explanation import HeatMap
from churnlab.evaluation.findings import Findings
from churnlab.report.figures.driver_plots import plot_heat_map
from churnlab.report.style import use_report_style


def compute_cell_rates(project, max_cell_size=None):
    """Return the heat map's rates by region and plan. `max_cell_size` limits the rows of region i with plan z.

    The risk is high in region i, the ninth most frequent, and for plan y in regions a and b.
    """
    rng = np.random.default_rng(0)
    regions = rng.choice(list("abcdefghij"), 6000, p=[0.11] * 8 + [0.07, 0.05])
    table = pd.DataFrame({"region": regions, "plan": rng.choice(list("xyz"), 6000)})
    table = add_labels(table, -2 + 1.5 * (table["region"] == "i") + 3 * table.eval("region < 'c' and plan == 'y'"), rng)
    if max_cell_size:
        table = table.drop(table.query("region == 'i' and plan == 'z'").index[max_cell_size:])
    (interaction,) = load_typed(project.run(table) / paths.FINDINGS, Findings).story.heat_maps
    rates = pd.DataFrame(interaction.rates, *interaction.bin_names, dtype=float)
    return rates if interaction.names[0] == "region" else rates.T


def test_levels_are_selected_by_their_effect_on_churn(project):
    rates = compute_cell_rates(project)
    assert rates.shape == (8, 3)
    assert rates.loc["a", "y"] > 0.6
    assert rates.loc["i"].min() > 0.25


@pytest.mark.parametrize("cell_size", [19, 20])
def test_cells_with_fewer_than_twenty_rows_are_suppressed(project, cell_size):
    assert np.isnan(compute_cell_rates(project, cell_size).loc["i", "z"]) == (cell_size < 20)


@pytest.mark.parametrize("template", ["≤ -185,00{}", "WHOLESALE MEMBER {}", "Plan {} by the month", "≤ {}.25"])
def test_tick_labels_are_unique_disjoint_and_inside_the_figure(template):
    bin_labels = [template.format(number) for number in range(6)]
    with use_report_style():
        axes = plot_heat_map(HeatMap(["a long name " * 9, "b"], [bin_labels, bin_labels], [[0.2] * 6] * 6, []))
        axes.figure.draw_without_rendering()
        x_labels = axes.get_xticklabels()
        boxes = [label.get_window_extent() for label in x_labels]
        assert len({label.get_text() for label in x_labels}) == 6
        if not x_labels[0].get_rotation():
            assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))
        for text in [*x_labels, *axes.get_yticklabels(), axes.xaxis.label, axes.yaxis.label]:
            assert all(axes.figure.bbox.contains(*corner) for corner in text.get_window_extent().corners())
