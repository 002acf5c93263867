"""How a model was computed."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Report:
    """How a model was computed, and how far it can be from the truth."""

    solver: str
    """"covariance", "gram", "svd" or "krylov"."""
    why: str
    """Why that solver, and what was tried before it."""
    precision: str
    """The arithmetic of the large products: "float32", "float64" or "mixed"."""
    backend: str
    """The array library that did the work."""
    device: str
    passes: int
    """Passes over the data, those of abandoned routes included."""
    error_estimate: float
    """An upper estimate of the worst relative error among the eigenvalues above the floor."""
    dropped_rows: int = 0
    iterations: int = 0
    """Rounds of imputation."""
    converged: bool = True
    """False if imputation stopped before its values had settled."""
    notes: tuple[str, ...] = ()
    """How files were read."""

    def __str__(self) -> str:
        lines = [
            f"solver: {self.solver} in {self.precision} ({self.why})",
            f"device: {self.device} ({self.backend})",
            f"passes over the data: {self.passes}",
            f"estimated error of the variances: at most {self.error_estimate:.1e}, relative",
        ]
        if self.dropped_rows:
            lines.append(f"rows dropped for missing values: {self.dropped_rows:,}")
        if self.iterations:
            outcome = "converged" if self.converged else "did not converge"
            lines.append(f"imputation {outcome} in {self.iterations} rounds")
        return "\n".join([*lines, *self.notes])
