import pytest

from gpupca._backends.cuda import self_check


@pytest.fixture(autouse=True)
def _forget_failed_kernels():
    """A kernel that a test has broken must not stay replaced for the next test."""
    yield
    for case, fault in list(self_check.verdicts.items()):
        if fault is not None:
            del self_check.verdicts[case]
