"""Rows: `source.py` is the way to them, and the other files open each kind of data in memory.

A `Scan` reads a source for a fit, and `mapping.py` for a model.
"""
