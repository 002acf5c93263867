"""Usage: gpu_needs.py WHEELS FOLDER. Unpacks into FOLDER what `ci/gpu` needs and Python lacks.

If anything cannot be had, it names all such things at once, and fails.
"""

import re
import sys
import tomllib
import zipfile
from importlib.util import find_spec
from pathlib import Path

# Too large to carry, by the names under which they are imported.
OF_THE_MACHINE = {
    "numpy": "numpy",
    "scipy": "scipy",
    "cupy": "cupy-cuda13x or cupy-cuda12x",
    "sklearn": "scikit-learn",
    "pytest": "pytest",
    "xdist": "pytest-xdist",
}


def carried_modules():
    """The dependency group "gpu". Each package's module has the name that its wheel has."""
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())
    names = (re.match(r"[\w-]+", need)[0] for need in project["dependency-groups"]["gpu"])
    return [name.replace("-", "_") for name in names]


def main(wheels, folder):
    to_install = [package for module, package in OF_THE_MACHINE.items() if not find_spec(module)]
    to_carry = []
    for module in carried_modules():
        if find_spec(module):
            continue
        wheel = next(Path(wheels).glob(f"{module}-*.whl"), None)
        if wheel is None:
            to_carry.append(module.replace("_", "-"))
        else:
            zipfile.ZipFile(wheel).extractall(folder)

    if to_install:
        print(f"This Python lacks {', '.join(to_install)}. Install each, or set PYTHON to another.")
    if to_carry:
        version = "{}.{}".format(*sys.version_info)
        print(
            f"This Python lacks {', '.join(to_carry)}. On a machine with a network, run "
            f"`make wheels WHEELS_PYTHON={version}`, and bring its folder .wheels here as {wheels}."
        )
    return int(bool(to_install or to_carry))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
