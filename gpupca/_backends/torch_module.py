"""A model's scores in plain torch operations. Importing this imports torch."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch

from gpupca._errors import InputError

HALF_TYPES = (torch.float16, torch.bfloat16)


class Scores(torch.nn.Module):
    """``(x - shift) @ weight.T + bias``, of the features once they are filled and clipped."""

    def __init__(self, terms: Mapping[str, Any], feature_shape: tuple[int, ...]) -> None:
        super().__init__()
        self.feature_shape = feature_shape
        self.term_names = tuple(terms)
        for name, values in terms.items():
            self.register_buffer(name, torch.tensor(values))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        terms = {name: getattr(self, name) for name in self.term_names}
        return scores(x, terms, self.feature_shape)


def trace_scores(
    x: torch.Tensor, terms: Mapping[str, Any], feature_shape: tuple[int, ...], dtype: str | None
) -> torch.Tensor:
    """For NumPy terms, which torch.compile takes into its graph."""
    tensors = {name: torch.as_tensor(values, device=x.device) for name, values in terms.items()}
    usual = torch.float32 if x.dtype in (torch.float32, *HALF_TYPES) else torch.float64
    return scores(x, tensors, feature_shape, usual if dtype is None else getattr(torch, dtype))


def scores(
    x: torch.Tensor,
    terms: Mapping[str, torch.Tensor],
    feature_shape: tuple[int, ...],
    dtype: torch.dtype | None = None,
) -> torch.Tensor:
    """By default in the type of `x`, or for integers in that of the weight."""
    if not torch.jit.is_tracing() and tuple(x.shape[-len(feature_shape) :]) != feature_shape:
        raise InputError(
            f"The data has shape {tuple(x.shape)}, and the model takes features of shape "
            f"{feature_shape}. Give it those last axes, in the same order."
        )
    weight = terms["weight"]
    given = x.flatten(-len(feature_shape))
    if "positions" in terms:
        given = given.index_select(-1, terms["positions"])
    working = torch.promote_types(x.dtype, weight.dtype)
    rows = given.to(working)
    if "na" in terms:
        codes = terms["na"].to(x.dtype) if x.is_floating_point() else terms["na"]
        rows = torch.where((given[..., None] == codes).any(-1), torch.nan, rows)
    if "fill" in terms:
        rows = torch.where(rows.isnan(), terms["fill"], rows)
    # An infinity stays, so that it shows in the scores.
    if "lower" in terms:
        rows = torch.where((rows < terms["lower"]) & rows.isfinite(), terms["lower"], rows)
    if "upper" in terms:
        rows = torch.where((rows > terms["upper"]) & rows.isfinite(), terms["upper"], rows)
    result = (rows - terms["shift"]) @ weight.to(working).T + terms["bias"]
    if dtype is None:
        dtype = x.dtype if x.is_floating_point() else working
    return result.to(dtype)
