"""Drawing on matplotlib Axes from host arrays, for `gpupca.plot` and the command."""
