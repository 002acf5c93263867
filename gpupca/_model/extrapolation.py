"""Speeding up a slow fixed-point iteration by SQUAREM (Varadhan and Roland, 2008)."""

from __future__ import annotations

import numpy as np

from gpupca._backends import HostArray

GROWTH = 4  # chosen: of the longest jump, each time that it is reached
FAST_RATE = 0.6  # chosen: steps that shrink faster need no jump, and one would unsettle them


class Extrapolator:
    """After two slow steps, jumps along the parabola through the last three iterates."""

    def __init__(self) -> None:
        self._iterates: list[HostArray] = []
        self._longest = 1.0

    def go_on_from(self, iterate: HostArray) -> HostArray:
        """The input of the next step, given the output of the last."""
        self._iterates.append(iterate)
        if len(self._iterates) < 3:
            return iterate
        first, second, third = self._iterates
        step = second - first
        if np.linalg.norm(third - second) < FAST_RATE * np.linalg.norm(step):
            del self._iterates[0]
            return iterate
        self._iterates = []  # the step after a jump only settles it
        bend = third - second - step
        bend_length = np.linalg.norm(bend)
        if not bend_length > 0:
            return iterate
        length = min(max(1.0, float(np.linalg.norm(step) / bend_length)), self._longest)
        if length == self._longest:
            self._longest *= GROWTH
        return first + 2 * length * step + length**2 * bend
