"""The artist that arranges names. Unlike its neighbours, this module imports matplotlib."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.collections import LineCollection
from matplotlib.text import Text
from matplotlib.transforms import IdentityTransform
from numpy.typing import NDArray

from gpupca.plot._placement import place_names
from gpupca.plot._text import counted

_GRID = 2  # chosen: points of 1/72 inch, within which obstacles count as one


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
