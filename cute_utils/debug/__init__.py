"""Selectors, formats, call sites, printf, show and asserts, and the sink that prints.

Importing this room loads nothing heavy. Each module loads NumPy or the DSL if it needs them.
"""
