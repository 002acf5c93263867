"""Fast principal component analysis on CPUs and GPUs that checks its own accuracy."""

import importlib
from types import ModuleType

from gpupca._api.compress import compress
from gpupca._api.fit import fit
from gpupca._api.fit_transform import fit_transform
from gpupca._api.from_covariance import from_covariance
from gpupca._api.moments import Moments
from gpupca._backends import Device, devices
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
from gpupca._io import Files, open_files
from gpupca._model.model import Model, load
from gpupca._model.outliers import Outliers
from gpupca._model.report import Report
from gpupca._model.rotation import Rotation
from gpupca._model.table import Table
from gpupca._pickles import register_old_names

__version__ = "0.1.0"

__all__ = [
    "AccuracyError",
    "Device",
    "DeviceError",
    "Files",
    "GpupcaError",
    "GpupcaWarning",
    "InputError",
    "MemoryLimitError",
    "MissingExtraError",
    "Model",
    "Moments",
    "NonFiniteError",
    "Outliers",
    "Report",
    "Rotation",
    "Table",
    "compress",
    "devices",
    "fit",
    "fit_transform",
    "from_covariance",
    "load",
    "open_files",
]

# Pickles and tracebacks then use the public names, which do not move.
for _name in __all__:
    globals()[_name].__module__ = __name__
Model.rotate.__module__ = __name__  # a pickled Rotation calls it
register_old_names()


def __getattr__(name: str) -> ModuleType:
    if name in ("plot", "scanpy", "sklearn"):  # imported on use, with their optional dependencies
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
