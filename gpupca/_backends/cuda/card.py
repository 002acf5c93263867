"""What a card says of itself, and the peak rates that follow."""

from __future__ import annotations

from typing import NamedTuple


class _Multiprocessor(NamedTuple):
    """Multiply-adds in one cycle, from NVIDIA's descriptions of each generation."""

    float32: int
    float16: int
    """Into float32 sums. Where GeForce cards have half the rate of the others, theirs."""


# By compute capability. A card that is not listed counts as the last one before it.
_MULTIPROCESSORS = {
    (0, 0): _Multiprocessor(float32=128, float16=128),  # no tensor cores
    (7, 0): _Multiprocessor(float32=64, float16=512),
    (7, 5): _Multiprocessor(float32=64, float16=256),
    (8, 0): _Multiprocessor(float32=64, float16=1024),
    (8, 6): _Multiprocessor(float32=128, float16=256),
    (9, 0): _Multiprocessor(float32=128, float16=2048),
    (10, 0): _Multiprocessor(float32=128, float16=4096),
    (12, 0): _Multiprocessor(float32=128, float16=256),
}
# Chosen: the least that a card is taken to have. One that shares the host's memory may report 0.
LEAST_BANDWIDTH = 1e11


class Card(NamedTuple):
    """Clocks are in hertz, and sizes in bytes."""

    name: str
    capability: tuple[int, int]
    multiprocessors: int
    clock: float
    memory: int
    memory_clock: float
    bus_width: int
    float64_ratio: int
    """How many times slower float64 is than float32, tensor cores aside."""

    @property
    def float32_flops(self) -> float:
        return 2 * self._multiprocessor.float32 * self.multiprocessors * self.clock

    @property
    def float16_flops(self) -> float:
        return 2 * self._multiprocessor.float16 * self.multiprocessors * self.clock

    @property
    def bandwidth(self) -> float:
        """Bytes per second, of which two buses' worth move in each cycle."""
        return max(2 * self.bus_width * self.memory_clock, LEAST_BANDWIDTH)

    @property
    def _multiprocessor(self) -> _Multiprocessor:
        return _MULTIPROCESSORS[max(each for each in _MULTIPROCESSORS if each <= self.capability)]
