"""Questions about an array of any library. Only libraries already imported are consulted."""

from __future__ import annotations

import functools
import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeAlias

import array_api_compat as compat
import numpy as np
from numpy.typing import NDArray

from gpupca._backends.edited import Edited
from gpupca._core.arrays import Array, Element, namespace
from gpupca._errors import InputError

HostArray: TypeAlias = NDArray[Any]


def _element_named(name: str) -> Element:
    if name == "bool":
        return Element(name, 1)
    family = name.partition("_")[0].rstrip("0123456789")
    if family in ("float", "bfloat", "int", "uint"):
        return Element(name, max(1, int(name.partition("_")[0].removeprefix(family)) // 8))
    if family == "complex":
        raise InputError(
            "The data is complex, and gpupca has no complex PCA. Use an SVD of the centered data, "
            "as with numpy.linalg.svd. If the imaginary parts are all zero, pass X.real."
        )
    kind = "text" if family.lower().startswith(("str", "bytes")) else f"of type {name}"
    raise InputError(f"The data is {kind}, not numbers. Convert it, or leave those columns out.")


@functools.lru_cache(256, typed=True)
def element_of(dtype: Any) -> Element:
    """Describe a type of any library, or refuse one that is not real numbers."""
    # bfloat16 has no kind that `isdtype` understands, so go by name.
    name = dtype.name if isinstance(dtype, np.dtype) else str(dtype).rpartition(".")[2]
    return _element_named(name)


def is_sparse(values: object) -> bool:
    """Whether this is a sparse matrix of SciPy or CuPy."""
    if isinstance(values, np.ndarray):
        return False
    modules = (sys.modules.get(name) for name in ("scipy.sparse", "cupyx.scipy.sparse"))
    return any(module is not None and module.issparse(values) for module in modules)


def is_cupy_loaded() -> bool:
    """Whether the program has imported CuPy."""
    return "cupy" in sys.modules


def is_cupy(values: object) -> bool:
    """Whether this is a CuPy array, dense or sparse."""
    if type(values) is np.ndarray:
        return False
    cupy = sys.modules.get("cupy")
    stored = getattr(values, "data", None) if is_sparse(values) else values
    return cupy is not None and isinstance(stored, cupy.ndarray)


def is_column_major(values: Array) -> bool:
    """Whether this is a NumPy array whose columns lie together in memory."""
    if isinstance(values, Edited):
        values = values.stored
    return isinstance(values, np.ndarray) and abs(values.strides[0]) < abs(values.strides[1])


def own_device(values: Array) -> AbstractContextManager[Any]:
    """CuPy allocates on the current device, whichever holds the operands."""
    if not is_cupy(values):
        return nullcontext()
    return sys.modules["cupy"].cuda.Device((values.data if is_sparse(values) else values).device.id)


def to_host(values: Array) -> Any:
    """The values in NumPy or SciPy, shared where they already are in host memory."""
    if type(values) is np.ndarray:
        return values
    if isinstance(values, np.ndarray | np.generic | Edited):
        return np.asarray(values)
    if is_cupy(values):
        with own_device(values):
            return values.get()
    if is_sparse(values):
        return values
    if compat.is_torch_array(values):
        values = values.detach().cpu().resolve_neg()
        if element_of(values.dtype).name.startswith(("bfloat", "float8")):
            values = values.float()
        return values.numpy()
    if compat.is_jax_array(values):
        return np.asarray(values)
    return np.from_dlpack(values, device="cpu")


def take(values: Array, indices: HostArray, axis: int) -> Array:
    """The rows or columns at these indices, without touching the rest."""
    stored = values.data if is_sparse(values) else values
    xp = namespace(stored)
    if xp is np or is_cupy(values):  # their `take` may first copy a strided array whole
        with own_device(values):
            index = xp.asarray(indices)
            return values[index] if axis == 0 else values[:, index]
    return xp.take(values, xp.asarray(indices.tolist(), device=compat.device(values)), axis=axis)


def copied(values: Array) -> Array:
    """A copy on the same device."""
    if type(values) is np.ndarray:
        return values.copy("K")
    with own_device(values):
        return values.copy() if is_sparse(values) else namespace(values).asarray(values, copy=True)


def sample(values: Array, indices: HostArray) -> HostArray:
    """A few rows, dense and on the host."""
    rows = to_host(take(values, indices, 0))
    return rows.toarray() if is_sparse(rows) else rows
