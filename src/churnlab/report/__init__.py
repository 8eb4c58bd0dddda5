"""Render evaluation results as figures and as HTML and Markdown pages."""
