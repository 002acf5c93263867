"""What a model can compute from each row. `Projector` decides where, and in which precision."""

from __future__ import annotations

from typing import Protocol

import numpy as np

from gpupca._backends import Array, Backend, HostArray, Precision, ShiftedRows, copied
from gpupca._core.pca import perpendicular
from gpupca._model.fitted import Fitted
from gpupca._model.noise import axis_residuals
from gpupca._rows.preparation import NO_PREPARATION, Preparation

# The columns of `Distances`. UNSEEN_Q is what a row's gaps would be expected to add to its Q.
DISTANCE_COLUMNS = T_SQUARED, Q, FIRST_SCORE, HAS_GAPS, GAP_SHARE, UNSEEN_Q = range(6)


class Formulas(Protocol):
    """The three steps that operations are made of: by tuned kernels, or differentiable."""

    backend: Backend

    def scores(self, values: Array) -> Array: ...
    def rows(self, scores: Array) -> Array: ...
    def residuals(self, values: Array, *, scaled: bool) -> Array: ...


class Operation:
    """A function of each row. By default, one figure for each component."""

    takes_scores = False
    """Whether its input has a column for each component, not for each feature."""
    gives_rows = False
    """Whether its result is in the units of the data."""
    whitens = False
    has_residuals = False
    gives_float64 = False
    needs_float64 = False
    """Whether float32 rows are widened before the arithmetic."""
    fills_gaps = False
    """Whether it takes rows with gaps whatever the model was fitted with."""
    clips = True
    """Whether a model that was fitted to clipped values clips these too."""
    answers_frames_in_kind = True
    """If not, a dataframe is answered with an array."""
    keeps_axes = True
    """If not, the leading axes of an array are flattened."""
    feature_axes: int | None = None
    """As the caller gave it. Otherwise the model's feature shape decides."""
    dtype: Precision | None = None
    """Of the result, if the caller chose one."""
    checks_rows = True
    """If not, a row that is not finite gives a result that is not, and no error."""

    def __init__(self, fitted: Fitted) -> None:
        self.fitted = fitted

    def compute(self, formulas: Formulas, values: Array) -> Array:
        raise NotImplementedError

    def row_shape(self) -> tuple[int, ...]:
        """Of the result for one row."""
        k, p = self.fitted.components.shape
        return (p,) if self.gives_rows else (k,)

    def input_names(self) -> tuple[str, ...] | None:
        return self.fitted.feature_names

    def output_names(self) -> tuple[str, ...]:
        return self.fitted.column_names if self.gives_rows else self.fitted.score_names

    @property
    def preparation(self) -> Preparation:
        """What is done to its input first."""
        if self.takes_scores:
            return NO_PREPARATION
        if self.clips:
            return self.fitted.preparation
        return self.fitted.preparation._replace(lower=None, upper=None)

    @property
    def input_width(self) -> int:
        k, p = self.fitted.components.shape
        return k if self.takes_scores else p


class Scores(Operation):
    def __init__(self, fitted: Fitted) -> None:
        super().__init__(fitted)
        self.whitens = fitted.whiten

    def compute(self, formulas: Formulas, values: Array) -> Array:
        return formulas.scores(values)


class InverseTransform(Scores):
    takes_scores = True
    gives_rows = True

    def __init__(self, fitted: Fitted, names: tuple[str, ...] | None = None) -> None:
        """`names` are those of the scores, if they are not PC1, PC2 and so on."""
        super().__init__(fitted)
        self.names = names or fitted.score_names

    def input_names(self) -> tuple[str, ...]:
        return self.names

    def of_only(self, names: tuple[str, ...]) -> InverseTransform:
        """For some of the scores. That is as if the others were zero."""
        kept = [self.names.index(name) for name in names]
        fitted = self.fitted._replace(
            components=self.fitted.components[kept],
            explained_variance=self.fitted.explained_variance[kept],
            resolved=self.fitted.resolved[kept],
        )
        return InverseTransform(fitted, names)

    def compute(self, formulas: Formulas, values: Array) -> Array:
        return formulas.rows(values)


class Reconstruction(Operation):
    gives_rows = True

    def compute(self, formulas: Formulas, values: Array) -> Array:
        return formulas.rows(formulas.scores(values))


class ReconstructionErrors(Operation):
    has_residuals = True
    gives_float64 = True
    answers_frames_in_kind = False

    def compute(self, formulas: Formulas, values: Array) -> Array:
        return formulas.residuals(values, scaled=False)

    def row_shape(self) -> tuple[int, ...]:
        return ()


class Distances(Operation):
    """The DISTANCE_COLUMNS. `Projector` fills in those that are about gaps."""

    keeps_axes = False
    whitens = True
    has_residuals = True
    gives_float64 = True
    answers_frames_in_kind = False

    def compute(self, formulas: Formulas, values: Array) -> Array:
        xp = formulas.backend.xp
        scores = formulas.scores(values)
        t_squared = xp.sum(scores**2, axis=1)
        q = formulas.residuals(values, scaled=True)
        no_gaps = xp.zeros_like(q)
        return xp.stack([t_squared, q, scores[:, 0], no_gaps, no_gaps, no_gaps], axis=1)

    def row_shape(self) -> tuple[int, ...]:
        return (len(DISTANCE_COLUMNS),)


class RotatedScores(Operation):
    whitens = True

    def __init__(self, fitted: Fitted, weights: HostArray, names: tuple[str, ...]) -> None:
        """`weights`, of shape (k, k), takes whitened scores to the rotated ones."""
        super().__init__(fitted)
        self.weights = weights
        self.names = names

    def compute(self, formulas: Formulas, values: Array) -> Array:
        scores = formulas.scores(values)
        backend = formulas.backend
        return scores @ backend.xp.asarray(self.weights, dtype=scores.dtype, device=backend.device)

    def output_names(self) -> tuple[str, ...]:
        return self.names


class RowContributions(Operation):
    """A squared score, in percent of the sum of those of the fitted rows."""

    whitens = True

    def __init__(self, fitted: Fitted, divisor: float) -> None:
        """`divisor` is that of the variances, so the squared whitened scores add up to it."""
        super().__init__(fitted)
        self.divisor = divisor

    def compute(self, formulas: Formulas, values: Array) -> Array:
        return formulas.scores(values) ** 2 * (100 / self.divisor)


class RowCos2(Operation):
    """A squared score, over the row's squared distance from the center."""

    has_residuals = True
    needs_float64 = True  # squares may leave float32's range

    def compute(self, formulas: Formulas, values: Array) -> Array:
        xp = formulas.backend.xp
        squares = formulas.scores(values) ** 2
        totals = xp.sum(squares, axis=1) + formulas.residuals(values, scaled=True)
        return squares / xp.where(totals == 0, xp.ones_like(totals), totals)[:, None]


class ScoreArray(Scores):
    """The scores, as an array even if the rows are a dataframe."""

    keeps_axes = False
    answers_frames_in_kind = False


class Completion(Operation):
    """The rows themselves, which `Projector` completes when it finds gaps in them."""

    gives_rows = True
    needs_float64 = True  # as `dense` gives it
    fills_gaps = True
    clips = False
    answers_frames_in_kind = False

    def compute(self, formulas: Formulas, values: Array) -> Array:
        return copied(formulas.backend.kernels.dense(ShiftedRows(values)))


class Blame(Operation):
    """How far a row's index would fall if one column alone were given its best value.

    The index, T-squared over its limit plus Q over its limit, is z'Mz for the scaled row z. The
    fall is (Mz)_j^2 / M_jj, which is largest in the faulty column. A column's own term is not.
    """

    keeps_axes = False
    whitens = True
    needs_float64 = True
    gives_float64 = True
    fills_gaps = True
    answers_frames_in_kind = False

    def __init__(self, fitted: Fitted, t_squared_limit: float, q_limit: float) -> None:
        super().__init__(fitted)
        self.t_squared_weight = 1 / t_squared_limit if t_squared_limit else 0.0
        # A limit of zero means that any residual at all is to blame.
        self.q_weight = 1 / q_limit if q_limit else 1.0

    def compute(self, formulas: Formulas, values: Array) -> Array:
        backend = formulas.backend
        fitted = self.fitted
        directions = fitted.components * fitted.resolved[:, None].astype(np.float64)
        whitening = directions * fitted.subspace(whiten=True).gains[:, None]
        diagonal = self.t_squared_weight * (whitening**2).sum(axis=0)
        product = self.t_squared_weight * (formulas.scores(values) @ backend.put(whitening))
        if int(fitted.resolved.sum()) < len(fitted.mean):
            centered = backend.kernels.dense(ShiftedRows(values, fitted.mean))
            basis = backend.put(directions)
            residuals = perpendicular(centered / backend.put(fitted.scale), basis)
            # The second projection removes what rounding left of a dominant column.
            product = product + self.q_weight * perpendicular(residuals, basis)
            diagonal = diagonal + self.q_weight * axis_residuals(fitted)
        return (product / backend.put(np.sqrt(np.where(diagonal > 0, diagonal, 1.0)))) ** 2

    def row_shape(self) -> tuple[int, ...]:
        return self.fitted.mean.shape
