"""Matplotlib plots. Each `plot_*` function returns its axes and must be called inside `style.use_report_style`."""
