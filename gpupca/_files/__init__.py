"""Files in and out. Each format's library is imported when a file of that format is met."""

from gpupca._files.common import UnknownColumnsError
from gpupca._files.destination import atomic_output, check_destination
from gpupca._files.formats import TableDefaults
from gpupca._files.reader import Batch, Reader
from gpupca._files.scores import check_output, holds_labels, write_scores
from gpupca._files.shards import Files, open_files, open_stored, open_with_defaults

__all__ = [
    "Batch",
    "Files",
    "Reader",
    "TableDefaults",
    "UnknownColumnsError",
    "atomic_output",
    "check_destination",
    "check_output",
    "holds_labels",
    "open_files",
    "open_stored",
    "open_with_defaults",
    "write_scores",
]
