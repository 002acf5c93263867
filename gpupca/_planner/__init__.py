"""Choosing a route, a device and the size of a batch."""
