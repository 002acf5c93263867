"""NumPy on the CPU: its threads, limits and tuned kernels."""
