"""Finds room for names beside their points. All lengths are in points of 1/72 inch.

Unlike its neighbours, this module imports matplotlib.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.collections import LineCollection
from matplotlib.text import Text
from matplotlib.transforms import IdentityTransform
from numpy.typing import NDArray

from gpupca.plot._text import counted

# Within which obstacles count as one. If coarser, names cover markers; if finer, drawing is slow.
_GRID = 2

# From a point's centre to a name that needs no leader line. If larger, the name seems another
# point's; if smaller, it touches the marker.
_BESIDE = 3.5
# Longer lines are hard to follow; without the long ones, more names find no room.
_LEADER_LENGTHS = (11, 17, 24, 33, 44, 58, 75, 95)
_BESIDE_DEGREES = (0, 180, 90, 270, 45, 135, 315, 225)  # in order of preference
# None is level: a level line before a number reads as a minus sign.
_LEADER_DEGREES = (60, 120, 300, 240, 90, 270, 40, 140, 320, 220)
_MARGIN = np.array([1.5, 0.3])  # kept clear around a name
_MARKER_RADIUS = 1.5
_CLEARANCE = 4  # a name any closer to another point could be taken for that one's
_LEADER_CLEARANCE = np.array([2.0, 2.0])  # a line that touches another point seems to end there
_CHECKED_LENGTH = 35  # beyond which a leader line is plainly just passing
# Costs, as the length of leader line that is as bad.
_COST_OF_COVERING = 35
_COST_OF_NEARNESS = 6
_COST_OF_CROSSING = 30
_COST_OF_ORDER = 0.05
_MOST_COUNTED_COVERED = 2  # in a cloud of points, one place is as bad as another
_LEADER_SAMPLES = np.linspace(0.15, 1, 10)[:, np.newaxis]

_CANDIDATES = [(_BESIDE, degrees) for degrees in _BESIDE_DEGREES] + [
    (length, degrees) for length in _LEADER_LENGTHS for degrees in _LEADER_DEGREES
]
_DISTANCES, _DEGREES = np.array(_CANDIDATES).T
_DIRECTIONS = np.column_stack([np.cos(np.radians(_DEGREES)), np.sin(np.radians(_DEGREES))])
_OFFSETS = _DISTANCES[:, np.newaxis] * _DIRECTIONS
_SIDES = np.sign(_DIRECTIONS.round(1))  # which way a name extends from the end of its offset
_HAS_LEADER = _DISTANCES > _BESIDE
_BASE_COSTS = _DISTANCES + _COST_OF_ORDER * np.arange(len(_CANDIDATES))


class NameLayer(Artist):
    """Moves annotations clear of each other, and draws their leader lines.

    It does so at every drawing, since only then are the Axes' size and limits known.
    """

    zorder = 2.5  # drawn before the texts that it moves

    def __init__(self, annotations: list[Any], obstacles: NDArray[Any]) -> None:
        super().__init__()
        self.annotations = annotations
        self.obstacles = obstacles
        self.leaders = LineCollection([], linewidths=0.5, alpha=0.6)
        self.leaders.set_transform(IdentityTransform())
        self.set_in_layout(False)

    def draw(self, renderer: Any) -> None:
        """Arrange the names for this renderer."""
        ax: Any = self.axes
        pixels = renderer.points_to_pixels(1.0)
        annotations = [note for note in self.annotations if note.axes is ax]  # some may be removed
        for note in annotations:
            note.set_visible(True)  # a hidden text has no size
        anchors = ax.transData.transform(np.reshape([note.xy for note in annotations], (-1, 2)))
        sizes = np.array([note.get_window_extent(renderer).size for note in annotations])
        obstacles = (ax.transData.transform(self.obstacles) - ax.bbox.p0) / pixels
        obstacles = np.unique((obstacles / _GRID).round(), axis=0) * _GRID
        places = place_names(
            (anchors - ax.bbox.p0) / pixels, sizes / pixels, obstacles, ax.bbox.size / pixels
        )

        leaders = []
        colours = []
        crowded_out = 0
        for note, anchor, place in zip(annotations, anchors, places, strict=True):
            if not ax.bbox.padded(1).contains(*anchor):  # the user has zoomed in
                note.set_visible(False)
            elif place is None:
                note.set_visible(False)
                crowded_out += 1
            else:
                note.xyann = tuple(place.centre)
                if place.leader_end is not None:
                    leaders.append([anchor, anchor + place.leader_end * pixels])
                    colours.append(note.get_color())
        self.leaders.set_segments(leaders)
        self.leaders.set_color(colours)
        self.leaders.set_figure(ax.figure)
        self.leaders.draw(renderer)
        if crowded_out:
            remark = f"no room for {counted(crowded_out, 'name')}"
            text = Text(0.01, 0.01, remark, transform=ax.transAxes, size=7, color="0.35")
            text.set_figure(ax.figure)
            text.draw(renderer)


class Place(NamedTuple):
    """Where a name goes, relative to its point."""

    centre: NDArray[Any]
    leader_end: NDArray[Any] | None
    """None if the name is right beside the point."""


def place_names(
    points: NDArray[Any], sizes: NDArray[Any], obstacles: NDArray[Any], room: NDArray[Any]
) -> list[Place | None]:
    """Give each name, in turn, the cheapest of the places that touch no earlier name.

    Parameters
    ----------
    points, sizes : arrays of shape (n, 2)
        What each name belongs to, and the name's width and height.
    obstacles : array of shape (m, 2)
        Markers, and samples of lines, that are better not covered.
    room : array of shape (2,)
        The width and height within which the names must stay.

    Returns
    -------
    list
        None for a name that found no room.
    """
    places: list[Place | None] = []
    taken_centres = np.empty((0, 2))
    taken_halves = np.empty((0, 2))
    for point, size in zip(points, sizes, strict=True):
        half = size / 2 + _MARGIN
        centres = point + _OFFSETS + _SIDES * size / 2
        is_inside = ((centres >= half) & (centres <= room - half)).all(axis=1)
        is_free = is_inside & ~_are_within(centres, taken_centres, taken_halves + half).any(axis=1)
        if not is_free.any():
            places.append(None)
            continue

        near = obstacles[(abs(obstacles - point) < max(_LEADER_LENGTHS) + 2 * half).all(axis=1)]
        near = near[np.hypot(*(near - point).T) > _BESIDE]  # not the point itself
        covered = _are_within(centres, near, half + _MARKER_RADIUS).sum(axis=1)
        is_ambiguous = _are_within(centres, near, half + _CLEARANCE).any(axis=1)
        leaders = point + _LEADER_SAMPLES * _OFFSETS[:, np.newaxis]
        crosses = _are_within(leaders, taken_centres, taken_halves).any(axis=(1, 2))
        is_close = (abs(near - point) < _CHECKED_LENGTH).all(axis=1)
        crosses |= _are_within(leaders[:, 1:], near[is_close], _LEADER_CLEARANCE).any(axis=(1, 2))
        costs = _BASE_COSTS + _COST_OF_COVERING * np.minimum(covered, _MOST_COUNTED_COVERED)
        costs += _COST_OF_NEARNESS * (is_ambiguous & ~_HAS_LEADER)
        costs += _COST_OF_CROSSING * (crosses & _HAS_LEADER)
        best = int(np.where(is_free, costs, np.inf).argmin())

        taken_centres = np.vstack([taken_centres, centres[best]])
        taken_halves = np.vstack([taken_halves, half])
        if _HAS_LEADER[best]:
            obstacles = np.vstack([obstacles, leaders[best, 1::2]])
            places.append(Place(centre=centres[best] - point, leader_end=_OFFSETS[best]))
        else:
            places.append(Place(centre=centres[best] - point, leader_end=None))
    return places


def _are_within(points: NDArray[Any], centres: NDArray[Any], halves: NDArray[Any]) -> NDArray[Any]:
    """For each point and each box, given by its centre and half its size: is it inside?"""
    return (abs(points[..., np.newaxis, :] - centres) < halves).all(axis=-1)
