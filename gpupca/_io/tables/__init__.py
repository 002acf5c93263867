"""What text tables and workbooks share: from rows of text to a matrix."""
