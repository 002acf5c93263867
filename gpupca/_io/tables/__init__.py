"""The reader of text tables and workbooks: from a file to rows of text, and on to a matrix."""
