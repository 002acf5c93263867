"""The `gpupca` command. See docs/command-line.md."""

from gpupca.cli._main import main

__all__ = ["main"]
