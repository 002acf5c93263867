"""The switch between each backend's own kernels and the portable ones of `_core/kernels.py`."""

import os

# Read once, from GPUPCA_PORTABLE. Tests set this attribute.
enabled = os.environ.get("GPUPCA_PORTABLE", "") in ("", "0")
