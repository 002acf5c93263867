import os

import pytest

from gpupca._backends.cpu import native
from gpupca._backends.cpu.native import kernels


@pytest.fixture(params=native.VARIANTS)
def variant(request):
    """Each variant that the processor has, whether or not it passes its own check."""
    name = request.param
    if not kernels.is_supported(name):
        if name in os.environ.get("GPUPCA_REQUIRED_KERNELS", "").split(","):
            pytest.fail(f"the {name} kernels are required, but did not load")
        pytest.skip(f"the {name} kernels are not built, or not for this processor")
    return native.Variant(name)
