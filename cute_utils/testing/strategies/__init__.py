"""Hypothesis strategies that build valid tuples, layouts and selectors without filtering."""
