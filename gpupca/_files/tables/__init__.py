"""CSV, TSV, text and xlsx tables, as people save them."""

from gpupca._files.tables.table import SUFFIXES, open_table

__all__ = ["SUFFIXES", "open_table"]
