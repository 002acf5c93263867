"""The words on a plot. Users' text is drawn as it is."""

from __future__ import annotations

from typing import Any

from numpy.typing import NDArray

from gpupca import Model

# Keywords of matplotlib's Text, which would take "$5 to $10" for mathematics.
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
_MISSING = ("None", "nan", "NaT", "<NA>")
# In characters. Longer labels squeeze the plot beside them; shorter ones look alike.
_LONGEST_LABEL = 28
_LEAST_SHARE = 0.001  # derived: the least that shows in a percentage with one decimal


def shorten(label: str, length: int = _LONGEST_LABEL) -> str:
    """One line that fits beside a plot. Long names tend to differ at their ends."""
    label = "".join(c if c.isprintable() else " " for c in label)
    if len(label) <= length:
        return label
    half = length // 2
    return f"{label[:half]}…{label[1 - half :]}"


def as_texts(labels: NDArray[Any]) -> list[str]:
    """Each label as text, which is empty for a missing one."""
    if labels.dtype.kind in "fmM":  # tolist() would lengthen a float32, and make a date a number
        return [_unless_missing(text) for text in labels.astype(str).tolist()]
    return [
        label if isinstance(label, str) else _unless_missing(str(label))
        for label in labels.tolist()
    ]


def _unless_missing(text: str) -> str:
    return "" if text in _MISSING else text


def percent(share: float) -> str:
    """A share of the variance, which reads as zero only if it is."""
    if 0 < share < _LEAST_SHARE:
        return "<0.1%"
    return f"{share:.1%}"


def axis_title(model: Model, component: int) -> str:
    """Such as "PC1 (62.0% of variance)"."""
    share = model.explained_variance_ratio[component]
    return f"PC{component + 1} ({percent(share)} of variance)"


def counted(count: int, noun: str) -> str:
    """Such as "1 row" or "1,200 rows"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
