"""How many components a share of the variance will take, so that a fit can be planned for them."""

from __future__ import annotations

import math

import numpy as np

from gpupca._accuracy.contract import Problem, Wanted
from gpupca._backends import HostArray
from gpupca._core.arrays import TINY
from gpupca._rows.source import Source
from gpupca._solve.arithmetic import sampled_columns, sampled_rows

SAMPLE_SIZE = 128  # chosen: its eigenvalues take about a millisecond
TRUSTED_VALUES = 16  # chosen: a sample's later eigenvalues are mostly its own noise
LEAST_OPERATIONS = 10**9  # chosen: on a smaller product, the sample may cost more than a poor plan


@np.errstate(all="ignore")  # the values have not been checked yet
def with_expected_count(problem: Problem, source: Source) -> Problem:
    """For a share of the variance. The forecast decides only what is tried first."""
    values = source.resident
    if values is None or source.density is not None:
        return problem
    n, p = values.shape
    rank = min(n, p)
    if n * p * rank < LEAST_OPERATIONS or rank < SAMPLE_SIZE:
        return problem
    sampled = sampled_rows if n >= p else sampled_columns
    with source.backend.active():
        terms = sampled(problem, values, SAMPLE_SIZE)
    length = np.linalg.norm(terms)
    if not 0 < length < math.inf:
        return problem
    terms /= length
    count = _count_for(problem.wanted, np.linalg.eigvalsh(terms @ terms.T)[::-1])
    return problem._replace(wanted=problem.wanted._replace(expected=math.ceil(min(count, rank))))


def _count_for(wanted: Wanted, shares: HostArray) -> float:
    """From a sample's spectrum: its first values, and then a tail that falls exponentially.

    The tail has the sum and the sum of squares of the rest. One that is heavier takes more
    components, and a flat one at most a few times fewer.
    """
    assert wanted.share is not None
    count = wanted.among(shares, len(shares))
    if count <= TRUSTED_VALUES:
        return count
    rest = shares[TRUSTED_VALUES:]
    # Less what the sample would show if the tail were endless and flat.
    squares = rest @ rest - rest.sum() ** 2 / len(rest)
    decay_length = rest.sum() ** 2 / (2 * max(squares, TINY))
    tail = decay_length * math.log(max(1, rest.sum() / (1 - wanted.share)))
    return TRUSTED_VALUES + float(tail)
