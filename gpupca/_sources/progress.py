"""A progress bar that costs nothing until the work proves long."""

from __future__ import annotations

import sys
import time
from typing import Any

QUIET_SECONDS = 1.0  # chosen


class Progress:
    """``shown`` is True, False, or None for long work on a terminal or in a notebook."""

    def __init__(self, shown: bool | None = False) -> None:
        self._shown = shown
        self._bar: Any = None
        self._begins = time.monotonic() + (0 if shown else QUIET_SECONDS)

    def show(self, pass_number: int, done: int, total: int | None) -> None:
        if self._shown is False or time.monotonic() < self._begins:
            return
        bar = self._bar
        if bar is None:
            watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
            if not (self._shown or watched):
                self._shown = False
                return
            from tqdm.auto import tqdm

            bar = self._bar = tqdm(total=total, unit=" rows", unit_scale=True, leave=False)
        label = f"gpupca pass {pass_number}"
        if bar.desc != label:
            bar.set_description_str(label, refresh=False)
            bar.reset(total)
        bar.update(done - bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
