"""What `ci/gpu` runs under compute-sanitizer: every route of the CUDA path, on small inputs."""

import sys
import warnings

import cupy

from gpupca._check import accuracy, hard_cases
from gpupca._check.accuracy import Runner, Trial
from gpupca._check.machine import Machine

# Each type of input has a kernel of its own, and each layout other strides.
CASES = ["float16", "uint8", "int64", "fortran_f64", "decay_12_f64", "wide_f32", "tiny_1e-25_f32"]

cupy.cuda.set_allocator(None)  # inside the pool's large blocks, an overrun would pass unseen
warnings.simplefilter("ignore")
trials = [*accuracy.ROUTE_TRIALS, *(Trial(hard_cases.CASES[name]) for name in CASES)]
misses = False
for row in accuracy.run(trials, [Runner(Machine("cuda"))]):
    (outcome,) = row.outcomes
    print(f"{row.name}: {outcome.fault or outcome.route}{', MISS' if row.misses else ''}")
    misses |= row.misses
sys.exit(misses)
