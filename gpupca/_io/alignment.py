"""Making shards agree on their columns."""

from __future__ import annotations

from collections.abc import Collection

from gpupca._errors import InputError
from gpupca._io.common import listed, refusal
from gpupca._io.reader import Reader
from gpupca._io.roles import DOUBTFUL, Role, is_variable
from gpupca._io.urls import Location

# Chosen: in fewer rows than this, a row number cannot be told from a measurement.
_FEW_ROWS = 10


def shared_features(readers: Collection[Reader], lead: Reader) -> tuple[str, ...]:
    """The variables of all the shards together. ``lead`` is the one with the most rows."""
    telling = [reader for reader in readers if reader.n_rows >= min(_FEW_ROWS, lead.n_rows)]
    numbering = {
        name
        for reader in telling
        for name, role in reader.roles.items()
        if role is Role.ROW_NUMBERS
    }
    filled = {name for reader in readers for name in reader.feature_names or ()}
    if Role.EMPTY not in lead.roles.values() and not numbering:
        return lead.feature_names or ()
    return tuple(
        name
        for name, role in lead.roles.items()
        if name not in numbering and (is_variable(role) or (role is Role.EMPTY and name in filled))
    )


def should_follow(reader: Reader, features: tuple[str, ...], lead: Reader) -> bool:
    """Whether a shard differs from the rest only where its own rows say too little."""
    if not reader.feature_names or not features or set(reader.roles) != set(lead.roles):
        return False
    different = set(reader.feature_names) ^ set(features)
    if reader.n_rows < _FEW_ROWS and reader is not lead:
        is_counting = any(reader.roles.get(name) is Role.COUNTING for name in features)
        return bool(different) or is_counting
    return bool(different) and all(
        reader.roles[name] in (Role.EMPTY, *DOUBTFUL) for name in different
    )


def check_alike(path: Location, reader: Reader, lead_path: Location, lead: Reader) -> None:
    ours, theirs = reader.feature_names, lead.feature_names
    if (ours is None) != (theirs is None):
        named, unnamed = (lead_path, path) if ours is None else (path, lead_path)
        raise InputError(
            f"{named} names its features and {unnamed} does not, so they cannot be matched. "
            "Save every shard in the same way."
        )
    if different := sorted(set(ours or ()) ^ set(theirs or ())):
        raise refusal(
            f"{path} and {lead_path} have different features: only one of them has "
            f"{listed(map(repr, different))} as numbers.",
            "Name the shared columns with {columns}, or leave the odd file out.",
        )
    if reader.n_features != lead.n_features:
        raise InputError(
            f"{path} has {reader.n_features} features, but {lead_path} has {lead.n_features}. "
            "Every shard must have the same width: leave the odd file out."
        )
