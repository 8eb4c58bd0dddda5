"""The odds ratio section, limited to features whose effect a single coefficient describes."""

from churnlab.core.text import format_list
from churnlab.evaluation.findings import Findings, OddsRatio, OddsRatioFit
from churnlab.report.document import Chart, Section, Table
from churnlab.report.figures.odds_ratio_plot import plot_odds_ratios
from churnlab.report.phrasing import compute_odds_per_step, format_amount, format_odds_label
from churnlab.report.style import MAX_PLOT_ROWS, render_chart

MIN_DISPLAYED_P_VALUE = 0.001  # by convention, smaller values are shown as "< 0.001"
MAX_LISTED_FEATURES = 20  # display limit for the list of omitted features


def build_odds_ratio_section(findings: Findings) -> Section:
    """Return the forest plot and the table of odds ratios. Non-linear and collinear features are only named."""
    terms = [term for term in findings.estimated_odds_ratios if term.is_interpretable_alone]
    intro = "Each holds the other columns equal, like the dots in the charts above and unlike their bars."
    if omitted_features := dict.fromkeys(
        term.feature for term in findings.estimated_odds_ratios if not term.is_interpretable_alone
    ):
        intro += (
            " One number would mislead for a column that bends or overlaps others, so these are only in "
            f"odds_ratios.csv: {format_list(omitted_features, MAX_LISTED_FEATURES)}."
        )
    charts = [_build_forest_chart(terms)] if terms else []
    return Section("Odds ratios", intro, charts, [_build_table(terms, findings.odds_fit)])


def _build_forest_chart(terms: list[OddsRatio]) -> Chart:
    caption = "Right of 1 goes with more leaving and left of it with less. Lines are 95% intervals; grey ones cross 1."
    if len(terms) > MAX_PLOT_ROWS:
        caption += f" The {MAX_PLOT_ROWS} clearest of {len(terms)}."
    plotted_terms = sorted(terms, key=lambda term: term.p_value)[:MAX_PLOT_ROWS]
    plotted_terms.sort(key=lambda term: -compute_odds_per_step(term).value)
    return render_chart("odds_ratios", "Odds ratios", caption, plot_odds_ratios(plotted_terms))


def _build_table(terms: list[OddsRatio], fit_summary: OddsRatioFit) -> Table:
    rows = []
    for term in terms:
        ratio, low, high = map(format_amount, compute_odds_per_step(term))
        p_value = f"< {MIN_DISPLAYED_P_VALUE}" if term.p_value < MIN_DISPLAYED_P_VALUE else f"{term.p_value:.3f}"
        rows.append([format_odds_label(term), ratio, f"{low} to {high}", p_value])
    note = f"From an unpenalised fit to {fit_summary.row_count:,} training rows, without curves or pairs."
    if fit_summary.firth:
        note += " With Firth's correction."
    if fit_summary.clustered:
        note += " Intervals are clustered by customer."
    headers = ["Term", "Odds ratio", "95% interval", "p-value"]
    return Table("Odds ratios in figures", headers, rows, note, numeric_columns=(1, 2, 3), is_collapsed=True)
