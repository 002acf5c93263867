"""The parts of the `gpupca` command."""
