"""Metrics, checks, importance, segments, model comparison and campaign review."""
