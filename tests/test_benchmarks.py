"""The benchmark scripts run, at small size. No time is checked."""

import importlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

from gpupca._backends.cuda import tuning as cuda_tuning

ROOT = Path(__file__).parents[1]


def run(*command, **variables):
    alone = {name: value for name, value in os.environ.items() if "PYTEST" not in name}
    return subprocess.run(command, cwd=ROOT, env=alone | variables, capture_output=True, text=True)


def test_the_cpu_benchmarks(tmp_path):
    pytest.importorskip("pytest_benchmark")
    # torch is slow to import, and the GPU benchmarks run the same contender.
    selected = "gpupca or shards or (test_fit and 1000-50- and not torch)"
    # Collecting garbage before each measurement would be most of the time.
    code = "import gc, pytest, sys; gc.collect = lambda: 0; sys.exit(pytest.main())"
    options = "--small", "-k", selected, "--table", tmp_path / "table.md"
    result = run(sys.executable, "-c", code, "bench", *options)
    assert result.returncode == 0, result.stdout
    assert "geometric mean" in (tmp_path / "table.md").read_text()


def test_the_breadth_benchmark():
    pytest.importorskip("sklearn")
    options = "--seed", "1", "--scale", "0.002", "--turns", "1"
    result = run(sys.executable, "-m", "bench.breadth", *options)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "geometric mean" in result.stdout


def test_the_cost_of_escalating():
    result = run(sys.executable, "-m", "bench.escalation", "600")
    assert result.returncode == 0, result.stderr
    assert "covariance in float64" in result.stdout


@pytest.fixture
def gpu_script(monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "")  # or importing the script would set it
    monkeypatch.setattr("gpupca._check.machine.MOST_ROUNDS", 1)
    return importlib.import_module("bench.gpu")


def test_the_gpu_benchmarks_on_the_cpu(gpu_script, tmp_path):
    options = "--device", "cpu", "--small", "--seconds", "3000"
    assert gpu_script.main([str(tmp_path / "page.md"), *options]) == 0
    page = (tmp_path / "page.md").read_text()
    assert page.startswith("# Benchmarks on the CPU")
    assert page.count("\n## ") == 6
    assert "speed-up" in page
    assert "gpupca mixed | fit | covariance in mixed" in page


def test_every_swept_tunable_is_read_by_its_fit(card, monkeypatch):
    from bench import gpu_parts
    from bench.gpu_machine import Bench

    read = set()

    class Watched(dict):
        def __getitem__(self, name):
            read.add(name)
            return super().__getitem__(name)

    def time(function, error):
        read.clear()
        return {"report": function().report, "read": set(read)}

    machine = Bench("cuda", is_small=True)
    monkeypatch.setattr(machine, "size", lambda full: min(full, 300))
    monkeypatch.setattr(machine, "row", time)
    monkeypatch.setattr(cuda_tuning, "TUNABLES", Watched(cuda_tuning.TUNABLES))
    monkeypatch.setattr("gpupca._solve.plan.FAILURE_CHANCE", 0)  # so few rows would repay no risk
    rows = list(gpu_parts.sweeps(machine))
    assert {row["tunable"] for row in rows} == set(gpu_parts.SWEEPS)
    for row in rows:
        assert row["report"].solver == row["solver"]
        assert row["tunable"] in row["read"]


def test_one_failing_part_does_not_lose_the_others(gpu_script, tmp_path, monkeypatch):
    from bench import gpu_parts

    def failing(machine):
        yield {"kept": 1}
        raise RuntimeError("the card fell off the bus")

    monkeypatch.setattr(gpu_parts, "PARTS", {"a": failing, "b": lambda machine: [{"kept": 2}]})
    assert gpu_script.main([str(tmp_path / "page.md"), "--device", "cpu"]) == 1
    first, second = (tmp_path / "page.md").read_text().split("## b")
    assert "| 1 |" in first
    assert "off the bus" in first
    assert "| 2 |" in second


def test_the_gpu_script_fails_without_a_card(tmp_path):
    pytest.importorskip("cupy")
    result = run("bash", "ci/gpu", tmp_path, PYTHON=sys.executable, CUDA_VISIBLE_DEVICES="")
    assert result.returncode == 1
    assert "no usable driver or card" in result.stdout
    assert [path.name for path in tmp_path.iterdir()] == ["check.md"]
