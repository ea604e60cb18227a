"""Litmus tests: what a card does with each idiom of synchronisation, beside the checker's verdict.

    python -m benchmarks.litmus

A test is a few lines of PTX. Those of `orderings` and `maps` pass a value from one thread to
another, round after round, and count the wrong values. Those of `pools` and `endings` run once, and
either end or do not.
"""
