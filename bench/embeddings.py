"""The main job on real input: ``python -m bench.embeddings [FILE.npy]``.

It fits DistilGPT2's token embeddings, from that file or else from Hugging Face, on the CPU and on
each card. It fails unless each result is within the contract at the first start.
"""

import sys

import numpy as np

import gpupca
from bench import inputs
from gpupca._check import accuracy, page
from gpupca._check.accuracy import Runner, Trial
from gpupca._check.hard_cases import Case
from gpupca._check.machine import Machine

K = 64


def main(path=None):
    X = inputs.token_embeddings() if path is None else np.load(path)
    case = Case(f"{X.shape[0]:,} x {X.shape[1]} {X.dtype}, k={K}", "Real data.", K, lambda _: X)
    trials = [Trial(case), Trial(case, options={"precision": "mixed"})]
    devices = [device for device in gpupca.devices() if device.available]
    runners = [Runner(Machine(device.name)) for device in devices]
    rows = list(accuracy.run(trials, runners))

    print(f"{page.processor()}; {page.versions()}\n")
    for device in devices:
        print(f"- **{device.name}:** {device.description}")
    print(f"\n{accuracy.table(rows, runners)}")
    starts_again = any("start" in outcome.route for row in rows for outcome in row.outcomes)
    return int(starts_again or any(row.misses for row in rows))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
