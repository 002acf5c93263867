"""CSV, TSV, text and xlsx tables, as people save them."""

from gpupca._io.tables.table import SUFFIXES, open_table

__all__ = ["SUFFIXES", "open_table"]
