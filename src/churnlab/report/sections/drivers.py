"""The drivers section: feature importance, an effect plot for each driver and a heat map for each interaction."""

from churnlab.core.text import format_list
from churnlab.evaluation.explanation import Driver
from churnlab.evaluation.findings import Findings
from churnlab.report.document import Chart, Section
from churnlab.report.figures.driver_plots import plot_driver, plot_heat_map, plot_importance
from churnlab.report.phrasing import describe_churn, explain_gap, get_row_noun
from churnlab.report.style import MAX_PLOT_ROWS, render_chart

X_LIMIT_FACTOR = 1.15  # the shared axis limit, relative to the highest rate in any effect plot
MAX_OVERLAP_NOTE_LENGTH = 170  # characters; a longer note gives a count instead of the column names


def build_drivers_section(findings: Findings) -> Section:
    """Return the importance, effect and interaction charts. The section is empty if there are no drivers."""
    explanation, churn_phrase, row_noun = findings.story, describe_churn(findings), get_row_noun(findings)
    bins = [value_bin for driver in explanation.drivers for value_bin in driver.bins]
    x_max = X_LIMIT_FACTOR * max((max(value_bin.rate, value_bin.risk) for value_bin in bins), default=1)
    charts = _build_importance_charts(findings)
    for number, driver in enumerate(explanation.drivers, 1):
        axes = plot_driver(driver, row_noun, f"Share who {churn_phrase}", x_max)
        charts.append(render_chart(f"effect_{number}", driver.name, _build_caption(driver), axes))
    caption = f"These act together. Each cell is the share who {churn_phrase}; an empty one has too few to tell."
    for number, interaction in enumerate(explanation.heat_maps, 1):
        if any(rate is not None for row in interaction.rates for rate in row):
            charts.append(
                render_chart(f"pair_{number}", " and ".join(interaction.names), caption, plot_heat_map(interaction))
            )
    intro = (
        f"Bars show how many {churn_phrase}. Dots show how many would, by the model, with all else equal. "
        "These go with leaving, but changing one need not change who leaves."
    )
    return Section("Why they leave", intro, charts)


def _build_caption(driver: Driver) -> str:
    note = f"It also stands for what says much the same: {format_list(driver.overlaps)}." if driver.overlaps else ""
    if len(note) > MAX_OVERLAP_NOTE_LENGTH:
        note = f"It also stands for {len(driver.overlaps)} columns that say much the same; importance.csv names them."
    return " ".join(filter(None, [explain_gap(driver), note]))


def _build_importance_charts(findings: Findings) -> list[Chart]:
    """Return the permutation importance chart, or no chart if fewer than two features are informative."""
    informative = [entry for entry in findings.story.importance if entry.helps]
    if len(informative) < 2:
        return []
    caption = "How far a customer's risk moves, on average, when this column is swapped with someone else's."
    if len(informative) > MAX_PLOT_ROWS:
        caption += f" The top {MAX_PLOT_ROWS} of {len(informative)}."
    if len(informative) < len(findings.story.importance):
        caption += " No other column clearly helps."
    return [render_chart("importance", "What matters most", caption, plot_importance(informative[:MAX_PLOT_ROWS]))]
