"""The elements of the report. Each escapes the text that it is given."""

from __future__ import annotations

import base64
from collections.abc import Iterable, Sequence
from html import escape
from typing import NewType

from gpupca.plot._text import shorten

Html = NewType("Html", str)

# In characters, since a label may be a whole document. More would swamp the page; fewer cut
# ordinary names and notes.
_LONGEST_CELL = 200
_LONGEST_PARAGRAPH = 2000
# The browser itself then refuses scripts and requests, whatever the page holds.
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #222; background: #fff;
       max-width: 70rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word }
h1 { font-size: 1.6rem }
h2 { font-size: 1.25rem; margin-top: 2.2rem; border-bottom: 1px solid #ddd; break-after: avoid }
p, li { max-width: 52rem }
img { max-width: 100%; height: auto }
.row { display: flex; flex-wrap: wrap; gap: 1rem 2rem; align-items: flex-start }
.scroll { overflow-x: auto; max-width: 100%; margin: 0.6rem 0 }
table { border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums }
th, td { padding: 0.15rem 0.6rem; text-align: right; border-bottom: 1px solid #eee }
thead th { border-bottom: 1px solid #999; vertical-align: bottom }
tbody th { font-weight: normal }
tr > :first-child, .words tr > :last-child { text-align: left }
"""


def _element(tag: str, text: str, length: int) -> str:
    return f"<{tag}>{escape(shorten(text, length))}</{tag}>"


def heading(text: str) -> Html:
    """The title of a section."""
    return Html(_element("h2", text, _LONGEST_CELL))


def paragraph(text: str) -> Html:
    """Running text."""
    return Html(_element("p", text, _LONGEST_PARAGRAPH))


def bullets(lines: Iterable[str]) -> Html:
    """A list."""
    items = "".join(_element("li", line, _LONGEST_PARAGRAPH) for line in lines)
    return Html(f"<ul>{items}</ul>")


def table(
    header: Sequence[str], rows: Iterable[Sequence[str]], ends_in_words: bool = False
) -> Html:
    """A table whose rows start with their names. Figures are aligned right, and words left."""
    head = "".join(_element("th", name, _LONGEST_CELL) for name in header)
    body = []
    for name, *cells in rows:
        figures = "".join(_element("td", cell, _LONGEST_CELL) for cell in cells)
        body.append(f"<tr>{_element('th', name, _LONGEST_CELL)}{figures}</tr>")
    classes = "scroll words" if ends_in_words else "scroll"
    return Html(
        f'<div class="{classes}"><table><thead><tr>{head}</tr></thead>'
        f"<tbody>{''.join(body)}</tbody></table></div>"
    )


def image(png: bytes, description: str, width: int) -> Html:
    """A picture held in the page itself, shown ``width`` pixels wide."""
    source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    return Html(f'<img alt="{escape(description)}" width="{width}" src="{source}">')


def side_by_side(*elements: Html) -> Html:
    """Elements in a row, which wraps on a narrow screen."""
    return Html(f'<div class="row">{"".join(elements)}</div>')


def page(title: str, body: Iterable[Html]) -> str:
    """The whole document."""
    lines = [
        '<!DOCTYPE html><html lang="en"><head><meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        _element("title", title, _LONGEST_CELL),
        f"<style>{_STYLE}</style></head><body>",
        _element("h1", title, _LONGEST_CELL),
        *body,
        "</body></html>\n",
    ]
    return "\n".join(lines)
