import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path

from bench import breadth, report
from bench.breadth import files, fitting, groups, interfaces, using
from bench.breadth.race import Inputs
from bench.timing import best_seconds
from gpupca._check import page

RACES = [*fitting.RACES, *using.RACES, *interfaces.RACES, *files.RACES, *groups.RACES]
# These are beside no rival, and are left out of the mean.
YARDSTICKS = [*fitting.YARDSTICKS, *using.YARDSTICKS]

LEAST_TURN_SECONDS = 0.05
SPINNING_SECONDS = 0.1  # BLAS's idle threads would take a core from the next contender
SLOW_SECONDS = 3  # a race whose first turn is longer gets one more
HEADER = ["Case", "gpupca", "Rival", "Its time", "Speed-up", "Error: gpupca", "Error: rival"]


def run(race, turns, pause):
    """The speed-up, whether our result is accurate, and the cells of the row."""
    start = time.perf_counter()
    results = race.ours(), race.rival()
    if time.perf_counter() - start > SLOW_SECONDS:
        turns = min(turns, 2)
    contenders = [race.ours, race.rival]
    best = best_seconds(contenders, turns, least_turn=pause and LEAST_TURN_SECONDS, pause=pause)
    ours, rival = best[race.ours], best[race.rival]
    cells = [race.case, page.duration(ours), race.rival_name, page.duration(rival)]
    cells.append(f"{rival / ours:.2f}x")
    if race.judge is None:
        return rival / ours, True, [*cells, "", ""]
    errors = [race.judge.error(result) for result in results]
    are_accurate = [error <= race.judge.allowed for error in errors]
    for error, is_accurate in zip(errors, are_accurate, strict=True):
        cells.append(f"{error:.0e}" + ("" if is_accurate else " (outside)"))
    return rival / ours, are_accurate[0], cells


def table(makers, inputs, options):
    """Prints each row as it is timed. Gives the speed-ups, and whether all were accurate."""
    print(page.table(HEADER, []))
    speed_ups = []
    all_are_accurate = True
    pause = SPINNING_SECONDS if options.turns > 1 else 0
    for make, *arguments in makers:
        name = " ".join(str(getattr(part, "__name__", part)) for part in (make, *arguments))
        if not any(text in name for text in options.only):
            continue
        try:
            race = make(inputs, *arguments)
        except ModuleNotFoundError as error:
            print(f"| {name} | | not run: it needs {error.name} | | | | |")
            continue
        speed_up, is_accurate, cells = run(race, options.turns, pause)
        speed_ups.append(speed_up)
        all_are_accurate &= is_accurate
        print(f"| {' | '.join(cells)} |", flush=True)
    return speed_ups, all_are_accurate


def main():
    parser = argparse.ArgumentParser(description=breadth.__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", default=[""], help="in a row's function or arguments")
    parser.add_argument("--scale", type=float, default=1.0, help="a share of each long dimension")
    parser.add_argument("--turns", type=int, default=5)
    options = parser.parse_args()

    print(f"{report.machine()}\n\nSeed {options.seed}, and the best of {options.turns} turns.\n")
    with tempfile.TemporaryDirectory() as folder:
        inputs = Inputs(options.seed, options.scale, Path(folder))
        speed_ups, races_are_accurate = table(RACES, inputs, options)
        if speed_ups:
            mean = statistics.geometric_mean(speed_ups)
            print(
                f"\n{len(speed_ups)} rows: geometric mean {mean:.2f}x, least {min(speed_ups):.2f}x."
            )
        print("\n## Beside our own fit, or the bare formula\n")
        _, yardsticks_are_accurate = table(YARDSTICKS, inputs, options)
    return 0 if races_are_accurate and yardsticks_are_accurate else 1


if __name__ == "__main__":
    sys.exit(main())
