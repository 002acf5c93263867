"""The data and helpers that the tests of the command share."""

import csv
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

X = np.random.default_rng(0).normal(size=(40, 3)).round(3) * [100, 2, 1]


def write_table(name="t.csv", order=(0, 1, 2, 3, 4), **cells):
    pytest.importorskip("pyarrow")
    rows = [["name", "kind", "a", "b, c", "d"]]
    rows += [[f"n{i}", "uv"[i % 2], *values] for i, values in enumerate(X.tolist())]
    for line, text in cells.items():
        rows[int(line.removeprefix("line")) - 1][3] = text
    with open(name, "w", newline="") as file:
        csv.writer(file).writerows([row[j] for j in order] for row in rows)


def read_table(name):
    with open(name, newline="") as file:
        return list(csv.reader(file))


def contents():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


def spawn(command, setup="", **streams):
    code = f"{setup}\nimport runpy\nrunpy.run_module('gpupca', run_name='__main__')"
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **streams}
    return subprocess.run([sys.executable, "-c", code, *command.split()], text=True, **streams)
