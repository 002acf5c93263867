"""Plots of a fitted model, on matplotlib (the ``plot`` extra).

Each function draws on ``ax``, or on a new pyplot figure, and returns the Axes. Components are
numbered from 1, as in their names.
"""

from gpupca.plot._biplot import biplot, correlation_circle
from gpupca.plot._loadings import loadings
from gpupca.plot._outliers import outliers
from gpupca.plot._scores import scores
from gpupca.plot._scree import scree

__all__ = ["biplot", "correlation_circle", "loadings", "outliers", "scores", "scree"]
