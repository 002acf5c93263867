"""Eigensolvers, for an explicit matrix or for an operator. Start with `dense.py`."""
