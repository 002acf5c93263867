"""Fast principal component analysis on CPUs and GPUs that checks its own accuracy."""

import importlib
from typing import TYPE_CHECKING

from gpupca._errors import (
    AccuracyError,
    DeviceError,
    GpupcaError,
    GpupcaWarning,
    InputError,
    MemoryLimitError,
    MissingExtraError,
    NonFiniteError,
)
from gpupca._pickles import register_old_names

__version__ = "0.3.0"

__all__ = [
    "AccuracyError",
    "Alignment",
    "Device",
    "DeviceError",
    "Files",
    "GpupcaError",
    "GpupcaWarning",
    "InputError",
    "MemoryLimitError",
    "MissingExtraError",
    "Model",
    "Models",
    "Moments",
    "NonFiniteError",
    "Outliers",
    "Report",
    "Rotation",
    "Table",
    "compress",
    "devices",
    "fit",
    "fit_each",
    "fit_transform",
    "from_covariance",
    "load",
    "open_files",
]

# Pickles and tracebacks then give the errors their public names, which do not move.
for _name in globals().keys() & __all__:
    globals()[_name].__module__ = __name__
register_old_names()

if TYPE_CHECKING:  # which sees no `__getattr__`, and so catches a misspelt name
    from gpupca import plot as plot
    from gpupca import scanpy as scanpy
    from gpupca import sklearn as sklearn
    from gpupca._api.compress import compress
    from gpupca._api.fit import fit
    from gpupca._api.fit_each import fit_each
    from gpupca._api.fit_transform import fit_transform
    from gpupca._api.from_covariance import from_covariance
    from gpupca._api.load import load
    from gpupca._api.model import Model
    from gpupca._api.models import Models
    from gpupca._api.moments import Moments
    from gpupca._backends import Device, devices
    from gpupca._io import Files, open_files
    from gpupca._model.report import Report
    from gpupca._model.table import Table
    from gpupca._stats.alignment import Alignment
    from gpupca._stats.outliers import Outliers
    from gpupca._stats.rotation import Rotation
else:
    # Each module is imported when one of its names is first used.
    _MODULES = {
        "compress": "_api.compress",
        "fit": "_api.fit",
        "fit_transform": "_api.fit_transform",
        "from_covariance": "_api.from_covariance",
        "Model": "_api.model",
        "load": "_api.load",
        "fit_each": "_api.fit_each",
        "Models": "_api.models",
        "Moments": "_api.moments",
        "Device": "_backends",
        "devices": "_backends",
        "Files": "_io",
        "open_files": "_io",
        "Report": "_model.report",
        "Table": "_model.table",
        "Alignment": "_stats.alignment",
        "Outliers": "_stats.outliers",
        "Rotation": "_stats.rotation",
    }

    def __getattr__(name: str) -> object:
        if name in ("plot", "scanpy", "sklearn"):  # with their optional dependencies
            return importlib.import_module(f"{__name__}.{name}")
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
        # A pickle names a function by its module. A class keeps its own, where its source is.
        if not isinstance(value, type):
            value.__module__ = __name__
        globals()[name] = value
        return value


def __dir__() -> list[str]:
    return list(__all__)
