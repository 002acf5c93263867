"""The mathematics, against the Array API alone and with no I/O. Start with `pca.py`."""
