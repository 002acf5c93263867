"""An earlier release of gpupca, in the same process as this one."""

import importlib
import sys
from contextlib import contextmanager
from unittest import mock

_modules = {}


def _take_out_gpupca():
    names = [name for name in sys.modules if name.partition(".")[0] == "gpupca"]
    return {name: sys.modules.pop(name) for name in names}


@contextmanager
def imported_from(folder):
    """The gpupca in that folder. It takes this one's name meanwhile, for its own late imports."""
    present = _take_out_gpupca()
    sys.modules.update(_modules)
    try:
        with mock.patch.object(sys, "path", [folder, *sys.path]):
            package = importlib.import_module("gpupca")
            if package.__file__ == present["gpupca"].__file__:
                raise FileNotFoundError(f"{folder} holds no other gpupca.")
            yield package
    finally:
        _modules.update(_take_out_gpupca())
        sys.modules.update(present)
