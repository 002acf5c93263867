"""What a backend is apart from its kernels, and the switch between the two kinds of kernel."""

import os
import pickle
import subprocess
import sys

from gpupca._backends import HOST, adopt, overrides
from gpupca._core.kernels import Kernels
from tests.support import decaying


def test_backends_are_compared_by_value(place):
    _, backend = adopt(place(decaying(5, 2, place.dtype)))
    twin = pickle.loads(pickle.dumps(backend))
    assert twin is not backend
    assert twin.tuning == backend.tuning
    if not place.name.startswith("strict"):  # its arrays forget their device in a pickle
        assert len({twin, backend}) == 1


def test_a_memory_limit_leaves_the_host_a_host():
    limited = HOST.within(1 << 20)
    assert limited.is_host
    assert limited != HOST
    assert HOST.with_short_sums() == HOST


def test_the_portable_twins_run_the_cores_kernels_alone(place):
    _, backend = adopt(place(decaying(5, 2, place.dtype)))
    has_overrides = overrides.enabled and (backend.is_host or backend.is_gpu)
    assert (type(backend.kernels) is Kernels) == (not has_overrides)
    if place.name.endswith("portable"):
        assert backend.kernels.description == "portable"


def test_the_environment_switches_the_overrides_off():
    code = "from gpupca._backends import HOST; print(HOST.kernels.description)"
    environment = os.environ | {"GPUPCA_PORTABLE": "1"}
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert printed.strip() == "portable"
