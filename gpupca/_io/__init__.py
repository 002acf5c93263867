"""Files in and out. Each format's library is imported when a file of that format is met."""

from gpupca._io.common import UnknownColumnsError
from gpupca._io.destination import (
    Transaction,
    atomic_output,
    check_destination,
    explain_write_errors,
)
from gpupca._io.formats import TableDefaults
from gpupca._io.opening import open_files
from gpupca._io.reader import FileBatch, Reader
from gpupca._io.scores import check_output, holds_labels, write_scores
from gpupca._io.shards import Files, open_with_defaults
from gpupca._io.urls import open_binary

__all__ = [
    "FileBatch",
    "Files",
    "Reader",
    "TableDefaults",
    "Transaction",
    "UnknownColumnsError",
    "atomic_output",
    "check_destination",
    "check_output",
    "explain_write_errors",
    "holds_labels",
    "open_binary",
    "open_files",
    "open_with_defaults",
    "write_scores",
]
