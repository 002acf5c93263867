"""`gpupca show` and `gpupca devices`, which only print."""

from __future__ import annotations

from argparse import Namespace

import gpupca
from gpupca.cli import _text
from gpupca.cli._outputs import Outputs
from gpupca.cli._terminal import say


def show(args: Namespace, outputs: Outputs) -> None:
    """Print a saved model."""
    model = gpupca.load(args.model)
    if args.json:
        say(_text.as_json(model))
    else:
        loadings = f"Loadings\n{model.labelled_loadings()}"
        say("\n".join([repr(model), "", loadings, "", *_text.columns(model), str(model.report)]))


def devices(args: Namespace, outputs: Outputs) -> None:
    """Print the values that --device takes here."""
    for device in gpupca.devices():
        if device.available:
            say(f"{device.name:8}{device.description}")
        else:
            say(f"{device.name:8}not available: {device.description}")
