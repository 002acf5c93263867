"""The mathematics, against the Array API alone and with no I/O."""
