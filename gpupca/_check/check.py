"""The page that `gpupca check` prints."""

from __future__ import annotations

import functools
import time
import warnings
from collections.abc import Iterator

import gpupca
from gpupca._backends import Array
from gpupca._backends.cpu import native
from gpupca._backends.cpu.native.kernels import is_supported
from gpupca._check import accuracy, contenders, page, speed
from gpupca._check.accuracy import Runner
from gpupca._check.machine import Machine, cpu_kernels

RIVALS_SECONDS = 100  # chosen: no rival starts later, so that the check ends within two minutes

ACCURACY = """\
## Accuracy

Each figure is the worst error against a float64 reference, over what gpupca's accuracy contract
allows, so at most 1 passes. The last is the same for the scores, between the columns."""
SPEED = """\
## Speed on {name}

The rows are on the device already. A time is the median of the calls after the first. The error is
the worst relative one among the k eigenvalues, against float64."""


class Check:
    """Checks each card beside the CPU or, with no card, each variant of the CPU's kernels."""

    def __init__(self, device: str = "auto", memory: int | None = None) -> None:
        self._started = time.monotonic()
        self._memory = memory
        self.misses: list[str] = []
        named = None if device == "auto" else Machine(device)  # which raises if it is not there
        self._devices = gpupca.devices()
        working = [each.name for each in self._devices[1:] if each.available]
        if named is None:
            self._cards = [Machine(name) for name in working]
        else:
            self._cards = [named] if named.is_card else []

    def sections(self) -> Iterator[str]:
        """The page, piece by piece, so that a run that is cut short still shows something."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the hard cases have constant columns, and worse
            yield from self._heading()
            yield from self._accuracy()
            one_of_each_kind = {card.name: card for card in reversed(self._cards)}
            for machine in one_of_each_kind.values() or [Machine("cpu")]:
                yield from self._speed(machine)
        yield self._verdict()

    def _heading(self) -> Iterator[str]:
        yield "# gpupca check"
        lines = [f"- **Versions:** {page.versions()}", f"- **Processor:** {page.processor()}"]
        for device in self._devices:
            state = "" if device.available else "not available. "
            lines.append(f"- **{device.name}:** {state}{device.description}")
        if self._cards:
            lines.append(f"- **CUDA:** {page.cuda_versions()}")
        usable = _cpu_variants()
        for name in native.VARIANTS:
            if is_supported(name) and name not in usable:
                self.misses.append(f"the {name} kernels, which disagree with the plain ones")
        yield "\n".join(lines)

    def _accuracy(self) -> Iterator[str]:
        cpu = Machine("cpu")
        runners = [Runner(machine=cpu, kernels=variant) for variant in _cpu_variants()]
        if self._cards:
            runners = [Runner(machine) for machine in (cpu, *self._cards)]
        yield ACCURACY
        rows = list(accuracy.run(accuracy.TRIALS, runners))
        self.misses += [row.name for row in rows if row.misses]
        yield accuracy.table(rows, runners)

    def _speed(self, machine: Machine) -> Iterator[str]:
        yield SPEED.format(name=machine.name)
        entries = speed.entries_for(machine, self._memory)
        for title in speed.WORKLOADS:
            if title == "Sparse" and not machine.has_sparse:
                yield f"### {title}\n\nSparse matrices on the CPU need SciPy."
                continue
            try:
                with machine.current():
                    section = self._race(machine, title, entries)
            except Exception as error:  # in making the data, since `race` notes its own failures
                self.misses.append(f"the {title.lower()} fit")
                section = f"### {title}\n\n**miss**: {page.failure(error)}"
            yield section

    def _race(self, machine: Machine, title: str, entries: int) -> str:
        machine.release()
        workload = speed.WORKLOADS[title](machine, entries)
        ours: dict[str, contenders.Contender] = {"gpupca": contenders.ours}
        if not machine.is_card:
            ours = {f"gpupca, {name}": functools.partial(_on_cpu, name) for name in _cpu_variants()}
        results = list(speed.race(machine, workload, ours, self._started + RIVALS_SECONDS))
        if any(result.misses for result in results):
            self.misses.append(f"the {title.lower()} fit")
        return f"### {title}: {workload.name}\n\n{speed.table(results)}"

    def _verdict(self) -> str:
        for card in self._cards:
            self.misses += [note.removesuffix(".") for note in card.failed_kernels()]
        result = f"**Missed:** {'; '.join(self.misses)}." if self.misses else "**Passed.**"
        scope = "" if self._cards else " No card was checked."
        seconds = time.monotonic() - self._started
        return f"## Result\n\n{result}{scope} It took {seconds:.0f} s."


def _cpu_variants() -> list[str]:
    """The best first."""
    return [*(variant.name for variant in native.available()), "numpy"]


def _on_cpu(variant: str, X: Array, k: int) -> contenders.Fitted:
    with cpu_kernels(variant):
        return contenders.ours(X, k, device="cpu")
