"""`pca`, with the arguments and results of ``scanpy.pp.pca``."""

from gpupca.scanpy._pca import pca

__all__ = ["pca"]
