"""The cards that the emulator can stand for."""

import ctypes


class Card(ctypes.Structure):
    """As in device.cpp. Clocks are in kHz, and the last two fields describe the tensor cores."""

    _fields_ = [("name", ctypes.c_char_p)] + [
        (field, ctypes.c_int)
        for field in (
            *("major", "minor", "multiprocessors", "clock", "memory_clock", "bus_bits"),
            *("float64_ratio", "float16_group", "extra_bits"),
        )
    ]


CARDS = {
    "h100": Card(
        name=b"CPU emulation of an H100 (not a GPU)",
        major=9,
        minor=0,
        multiprocessors=132,
        clock=1_980_000,
        memory_clock=2_619_000,
        bus_bits=5120,
        float64_ratio=2,
        float16_group=16,
        extra_bits=2,
    ),
    "ada": Card(
        name=b"CPU emulation of an RTX 4090 (not a GPU)",
        major=8,
        minor=9,
        multiprocessors=128,
        clock=2_520_000,
        memory_clock=10_501_000,
        bus_bits=384,
        float64_ratio=64,
        float16_group=8,
        extra_bits=1,
    ),
}
