"""Fast principal component analysis on CPUs and GPUs that checks its own accuracy."""

import importlib
from typing import TYPE_CHECKING, Any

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

if TYPE_CHECKING:
    from gpupca._api.compress import compress
    from gpupca._api.fit import fit
    from gpupca._api.fit_transform import fit_transform
    from gpupca._api.from_covariance import from_covariance
    from gpupca._api.model import Model, load
    from gpupca._api.moments import Moments
    from gpupca._backends import Device, devices
    from gpupca._io import Files, open_files
    from gpupca._model.report import Report
    from gpupca._model.table import Table
    from gpupca._stats.outliers import Outliers
    from gpupca._stats.rotation import Rotation

__version__ = "0.3.0"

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

# Each module is imported when one of its names is first used.
_NAMES_BY_MODULE = {
    "_api.compress": ("compress",),
    "_api.fit": ("fit",),
    "_api.fit_transform": ("fit_transform",),
    "_api.from_covariance": ("from_covariance",),
    "_api.moments": ("Moments",),
    "_backends": ("Device", "devices"),
    "_io": ("Files", "open_files"),
    "_api.model": ("Model", "load"),
    "_stats.outliers": ("Outliers",),
    "_model.report": ("Report",),
    "_stats.rotation": ("Rotation",),
    "_model.table": ("Table",),
}

# Pickles and tracebacks then use the public names, which do not move.
for _name in globals().keys() & __all__:
    globals()[_name].__module__ = __name__
register_old_names()


def __getattr__(name: str) -> Any:
    if name in ("plot", "scanpy", "sklearn"):  # with their optional dependencies
        return importlib.import_module(f"{__name__}.{name}")
    for module_name, names in _NAMES_BY_MODULE.items():
        if name in names:
            module = importlib.import_module(f"{__name__}.{module_name}")
            for each in names:
                value = getattr(module, each)
                value.__module__ = __name__
                globals().setdefault(each, value)
            return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
