"""Arrays whose operations torch or JAX is recording, and those libraries' precision settings."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import array_api_compat as compat

from gpupca._core.arrays import Array


def full_precision(library: str, device: Any) -> AbstractContextManager[Any]:
    """Switch off, in this thread, a setting that makes float32 products in a narrower type."""
    if library == "torch":
        return sys.modules["torch"].autocast(device.type, enabled=False)
    if library == "jax":
        return sys.modules["jax"].default_matmul_precision("highest")
    return nullcontext()


def is_recorded(values: object) -> bool:
    """Whether gradients or a trace would be lost if these values left their library."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(values, torch.Tensor):
        return _is_jax_tracer(values)
    if values.layout != torch.strided:
        return False
    return (
        (values.requires_grad and torch.is_grad_enabled())
        or _is_torch_placeholder(torch, values)
        or torch.autograd.forward_ad.unpack_dual(values).tangent is not None
    )


def is_compiled(values: object) -> bool:
    """Whether torch.compile is tracing this tensor, on a device that has float64."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(values, torch.Tensor):
        return False
    return bool(torch.compiler.is_dynamo_compiling()) and values.device.type != "mps"


def concrete(values: Array) -> Array | None:
    """Recorded values cut off from the record, or None if they stand for any input."""
    if compat.is_torch_array(values):
        return None if _is_torch_placeholder(sys.modules["torch"], values) else values.detach()
    values = sys.modules["jax"].lax.stop_gradient(values)
    return None if _is_jax_tracer(values) else values


def uncompiled(function: Callable[..., Array]) -> Callable[..., Array]:
    """Make torch.compile call the function as it is, since it cannot follow our NumPy code."""
    if "torch._dynamo" in sys.modules:  # otherwise nothing is compiled, and importing it is slow
        return sys.modules["torch"].compiler.disable(function)
    return function


def device_of(values: Array) -> Any:
    """Where constants for these values belong. JAX moves them itself."""
    return values.device if compat.is_torch_array(values) else None


@contextmanager
def constants_allowed() -> Iterator[None]:
    """Keep torch.jit.trace from warning that the model's arrays and width become constants."""
    torch = sys.modules.get("torch")
    if torch is None or not torch.jit.is_tracing():
        yield
        return
    with warnings.catch_warnings(action="ignore", category=torch.jit.TracerWarning):
        yield


def _is_jax_tracer(values: object) -> bool:
    jax = sys.modules.get("jax")
    return jax is not None and isinstance(values, jax.core.Tracer)


def _is_torch_placeholder(torch: Any, tensor: Array) -> bool:
    return (
        torch.jit.is_tracing()
        or torch.compiler.is_compiling()
        or torch._C._functorch.is_functorch_wrapped_tensor(tensor)  # vmap has no public test
    )
