"""`gpupca check`: hard inputs and timings on this machine. The tests and benchmarks use it too."""
