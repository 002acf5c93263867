"""safetensors files."""

from __future__ import annotations

import json
from pathlib import Path

import numpy as np

from gpupca._errors import InputError, require
from gpupca._io.common import choose_array, reading
from gpupca._io.options import FileOptions
from gpupca._io.reader import FlatReader

OPTIONS = ("array",)

_TENSOR_TYPES = {"BOOL": "?"} | {
    f"{kind.upper()}{8 * size}": f"<{kind}{size}"
    for kind, sizes in {"f": (2, 4, 8), "i": (1, 2, 4, 8), "u": (1, 2, 4, 8)}.items()
    for size in sizes
}


def open_file(path: Path, options: FileOptions) -> FlatReader:
    safetensors = require("safetensors", "safetensors", f"Reading {path}")
    with reading(path, "a safetensors file"), path.open("rb") as file:
        # The library checks the header against the file, but does not tell where a tensor starts.
        with safetensors.safe_open(path, "numpy") as tensors:
            names = tensors.keys()
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        data_start = file.tell()
    name = choose_array(path, {name: tuple(header[name]["shape"]) for name in names}, options.array)
    tensor = header[name]
    if tensor["dtype"] == "BF16":
        dtype = np.dtype(require("ml_dtypes", "safetensors", f"Reading {path}").bfloat16)
    elif tensor["dtype"] in _TENSOR_TYPES:
        dtype = np.dtype(_TENSOR_TYPES[tensor["dtype"]])
    else:
        raise InputError(
            f"Tensor {name!r} of {path} has type {tensor['dtype']}, which gpupca does not read. "
            "Save it as integers, or as real floats of 16 bits or more."
        )
    offset = data_start + tensor["data_offsets"][0]
    return FlatReader(path, tuple(tensor["shape"]), dtype, offset, fortran=False)
