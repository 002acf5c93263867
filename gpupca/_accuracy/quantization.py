"""The error of rounding a matrix to 16-bit integers before its Gram product.

Each value is rounded up or down at random, so the errors are independent and of mean zero whatever
the data. docs/kernels.md derives the formulas.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from gpupca._accuracy.contract import TINY, Contract, Eigen, Errors, outside_weights
from gpupca._backends import HOST, HostArray
from gpupca._core.spectrum import Wanted

DEVIATIONS = 6  # chosen: Hoeffding's inequality puts a larger error at 3e-8
SPREAD = 2  # derived: a symmetric random matrix's norm over the length of one of its rows
SECULAR_STEPS = 4  # chosen: any number gives an upper bound, and more tighten it little
# Derived: half the step of a block of 256 rows, over the column's deviation; and a quarter more,
# since the widest step of any block counts.
TYPICAL_NOISE = 1.25 * 8 / 32_700


class Guess(NamedTuple):
    """What a spectrum is expected to be, in shares of the total variance."""

    largest: float
    last: float
    """The last eigenvalue that is kept."""
    leaned_on: float
    """The variance of the columns that its vector leans on."""

    @classmethod
    def from_shape(cls, width: int, count: int, k: int) -> Guess:
        """The worse of pure noise and eigenvalues that fall as 1 / i, among columns alike."""
        largest = 1 / (math.log(width) + np.euler_gamma)
        of_noise = (1 + math.sqrt(width / count)) ** 2 / width
        return cls(largest, min(largest / k, of_noise), 1 / width)

    @classmethod
    def from_sample(cls, sample: HostArray, wanted: Wanted) -> Guess:
        """From centered rows of total square 1, which should outnumber the components."""
        rows, width = sample.shape
        products = sample @ sample.T if rows < width else sample.T @ sample
        values = np.linalg.eigvalsh(products)[::-1]
        k = wanted.among(values, min(rows - 1, width))
        smaller_columns = np.sort((sample**2).sum(axis=0))[: width - k + 1]
        # Each earlier component takes up one row's worth of the sample.
        last = values[k - 1] * rows / (rows - k)
        return cls(float(values[0]), max(float(last), TINY), float(smaller_columns.mean()))

    def excess(self, count: int, drift: float, contract: Contract) -> float:
        """The last component's likely error over its allowance, for that many rows."""
        noise = TYPICAL_NOISE / math.sqrt(count)
        eigenvalue = 2 * DEVIATIONS * noise * math.sqrt(self.leaned_on / self.last)
        eigenvalue += drift * self.leaned_on / self.last
        length = math.sqrt(self.leaned_on + self.last)
        deviation = math.sqrt(self.leaned_on * (self.largest + self.last))
        residual = noise * (length + DEVIATIONS * deviation) / self.last
        return max(eigenvalue / contract.eigenvalue, residual / contract.residual)


def quantization_errors(
    eigen: Eigen, steps: HostArray, count: int, shifted_mean: HostArray
) -> Errors:
    """The errors that the rounding causes in the kept eigenpairs.

    They add to those of the float32 sums, which `Rounding` estimates.

    Parameters
    ----------
    eigen : Eigen
        Eigenpairs, on the host, of ``Q.T @ Q - outer(shifted_mean, shifted_mean)``, where Q is the
        rounded matrix in the units that give this a trace of 1.
    steps : ndarray of shape (width,)
        The widest spacing to which each column of Q was rounded, in the same units.
    count : int
        The rows of Q.
    shifted_mean : ndarray of shape (width,)
        The mean that was removed after multiplying, in the same units.

    Returns
    -------
    Errors
    """
    vectors = eigen.vectors
    known = len(vectors)
    values = eigen.values[:known]
    variances = steps**2 / 4  # the most that one value's error can have
    trace = 1 + shifted_mean @ shifted_mean

    # For each direction v: the variance of one row's error along it, and |Q v|^2.
    noise = vectors**2 @ variances
    leaning = vectors @ shifted_mean
    energy = values + leaning**2
    bias = count * noise
    first_order = 2 * DEVIATIONS * np.sqrt((energy + bias) * noise)
    # Errors times errors, which matter only beside an eigenvalue as small as the bias.
    squared = bias + DEVIATIONS * np.sqrt(2 * count) * noise
    own = first_order + squared

    # The directions that are not known count as one, as near as any of them can be.
    if known < len(steps):
        rest_noise = outside_weights(HOST, vectors) @ variances
        rest_energy = max(trace - energy.sum(), 0)
        worst_noise = min(rest_noise, variances.max())
        outside_mean = shifted_mean - leaning @ vectors
        worst_energy = values[-1] + outside_mean @ outside_mean + count * worst_noise
        rest_own = 2 * DEVIATIONS * np.sqrt(worst_energy * worst_noise) + count * worst_noise
        values = np.append(values, values[-1])
        noise = np.append(noise, rest_noise)
        energy = np.append(energy, rest_energy)
        own = np.append(own, rest_own)

    kept = slice(eigen.kept)
    gaps = np.abs(values[kept, None] - values)
    # A direction with a larger error may really lie on this one's other side.
    overtaken = (own - gaps).max(axis=1)
    couplings = (
        np.outer(np.sqrt(energy[kept] + bias[kept]), np.sqrt(noise))
        + np.outer(np.sqrt(noise[kept]), np.sqrt(energy))
    ) ** 2
    np.fill_diagonal(couplings, 0)
    eigenvalue = overtaken + SPREAD * _mixing_shifts(couplings, gaps)

    # The residual's root mean square length, and its deviation along the worst direction.
    most_energy = values[0] + shifted_mean @ shifted_mean
    scores_energy = energy[kept] + bias[kept]
    scaled_length = np.sqrt(vectors[kept] ** 2 @ variances**2)
    from_both = 2 * scaled_length * np.sqrt(most_energy * scores_energy)
    length = np.sqrt(trace * noise[kept] + scores_energy * variances.sum() + from_both)
    deviation = np.sqrt(most_energy * noise[kept] + scores_energy * variances.max() + from_both)
    scattered = np.minimum(DEVIATIONS * length, length + DEVIATIONS * deviation)
    return Errors(eigenvalue, scattered + count * scaled_length)


def _mixing_shifts(couplings: HostArray, gaps: HostArray) -> HostArray:
    """For each row, an upper bound on the root t of ``t = sum(couplings / (gaps + t))``.

    The right side falls as t grows, so the root lies between any t and the right side there.
    """
    bound = np.sqrt(couplings.sum(axis=1))
    guess = bound
    for _ in range(SECULAR_STEPS):
        image = (couplings / (gaps + guess[:, None] + TINY)).sum(axis=1)
        bound = np.minimum(bound, np.maximum(guess, image))
        guess = np.sqrt(guess * image)
    return bound
