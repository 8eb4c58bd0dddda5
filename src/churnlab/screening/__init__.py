"""Detectors for ids, sentinel values, duplicates and leakage, which decide each column's role."""
