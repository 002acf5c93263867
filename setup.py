"""The optional C extension. Everything else is declared in pyproject.toml."""

import sysconfig
from pathlib import Path

from setuptools import Extension, setup

NATIVE = Path("gpupca/_backends/cpu/native")
# Free-threaded Python has no stable ABI.
HAS_STABLE_ABI = not sysconfig.get_config_var("Py_GIL_DISABLED")
# Fast math in a user's CFLAGS would undo the two-term shift and hide NaN.
FLAGS = ["-O3", "-g0", "-fno-wrapv", "-fno-fast-math", "-fno-math-errno", "-ffp-contract=fast"]

kernels = Extension(
    "gpupca._backends.cpu.native._compiled",
    sources=sorted(path.as_posix() for path in NATIVE.glob("*.c")),
    depends=sorted(path.as_posix() for path in NATIVE.glob("*.h")),
    define_macros=[("Py_LIMITED_API", "0x030B0000")] if HAS_STABLE_ABI else [],
    py_limited_api=HAS_STABLE_ABI,
    extra_compile_args=FLAGS,
    optional=True,
)

setup(
    ext_modules=[kernels],
    options={"bdist_wheel": {"py_limited_api": "cp311"}} if HAS_STABLE_ABI else {},
)
