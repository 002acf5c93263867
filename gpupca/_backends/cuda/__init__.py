"""CuPy on a card: its streams, uploads and tuned kernels."""
