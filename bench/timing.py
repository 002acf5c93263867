"""Timing contenders in turns, so that a busy spell on the machine is not one's alone."""

import math
import time


def best_seconds(functions, turns, *, clock=time.perf_counter, least_turn=0.0, pause=0.0):
    """Each one's least time. In a turn, it waits `pause`, and runs for `least_turn` or once."""
    best = dict.fromkeys(functions, math.inf)
    for _ in range(turns):
        for function in functions:
            time.sleep(pause)
            end_of_turn = clock() + least_turn
            while True:
                start = clock()
                function()
                end = clock()
                best[function] = min(best[function], end - start)
                if end >= end_of_turn:
                    break
    return best
