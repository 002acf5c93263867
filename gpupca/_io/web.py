"""What web servers need beyond other file systems: retries, and reading a folder from its page."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Awaitable, Callable
from html.parser import HTMLParser
from typing import Any, NamedTuple

from gpupca._errors import InputError, require

# A server is asked twice before it is given up. Longer waits are slow to report a dead one; shorter
# ones give up on a slow one.
_CONNECT_SECONDS = 4
_SILENT_SECONDS = 15
_BUSY_STATUSES = {429, 500, 502, 503, 504}
# Before each further try. More or longer pauses delay the error; fewer give up on a busy server.
_PAUSE_SECONDS = (0.25, 0.5, 1, 2, 4, 8)
# A limit on what Retry-After may ask. If higher, a run seems to hang; if lower, it asks too soon.
_LONGEST_PAUSE_SECONDS = 60

# How a link to another page of a listing is marked, worded or addressed.
_PAGING_RELATIONS = {"next", "prev", "previous", "first", "last"}
_PAGING_TEXT = re.compile(r"\b(next|previous|more|older|newer)\b|^(page )?\d+$|^[>»\u203a→]+$")
_PAGING_QUERY = re.compile(r"page|offset|start|marker|token|cursor|after|continu|=\d+(&|$)", re.I)
_PAGING_PATH = re.compile(r"/(page|index)[-_]?\d+\.html?$|/page/\d+/?$", re.I)


def client_settings(configured: dict[str, Any]) -> dict[str, Any]:
    """The arguments of aiohttp's session. Those in fsspec's configuration come first."""
    aiohttp = require("aiohttp", "urls", "A web address")
    # aiohttp would wait five minutes for a silent server, and end any download after five.
    timeout = aiohttp.ClientTimeout(connect=_CONNECT_SECONDS, sock_read=_SILENT_SECONDS)
    return {"timeout": timeout, "trust_env": True, "middlewares": (_retry,), **configured}


async def _retry(request: Any, send: Callable[[Any], Awaitable[Any]]) -> Any:
    import asyncio  # slow to import, and only web addresses need it

    pauses = iter(_PAUSE_SECONDS)
    while (response := await send(request)).status in _BUSY_STATUSES:
        response.close()
        pause = next(pauses, None)
        if pause is None:
            # Not an error of aiohttp's, which fsspec would take to mean that the file is absent.
            raise InputError(
                f"{request.url.with_user(None).with_query(None)} answered {response.status} "
                f"{response.reason} {len(_PAUSE_SECONDS) + 1} times in a row. Try again later."
            )
        asked = response.headers.get("Retry-After", "")
        await asyncio.sleep(min(int(asked), _LONGEST_PAUSE_SECONDS) if asked.isdecimal() else pause)
    return response


class Address(NamedTuple):
    """The parts of a URL, which are equal however it is spelled."""

    host: str
    path: str
    query: str


def address_of(url: Any) -> Address:
    from yarl import URL

    url = URL(url)
    path = posixpath.normpath("/" + url.path.lstrip("/"))
    return Address(host=url.host_port_subcomponent or "", path=path, query=url.query_string)


class _Link(NamedTuple):
    target: str
    relations: list[str]
    texts: list[str]


class _Page(HTMLParser):
    def __init__(self, html: str) -> None:
        super().__init__()
        self.links: list[_Link] = []
        self._texts: list[str] = []
        self.feed(html)
        self.close()

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        values = {name: value or "" for name, value in attrs}
        relations = values.get("rel", "").lower().split()
        if "href" in values and (tag == "a" or _PAGING_RELATIONS.intersection(relations)):
            self._texts = []
            self.links.append(
                _Link(target=values["href"].strip(), relations=relations, texts=self._texts)
            )

    def handle_data(self, data: str) -> None:
        self._texts.append(data)

    def handle_endtag(self, tag: str) -> None:
        if tag == "a":
            self._texts = []


def entries(folder: str, html: str) -> list[str]:
    """The URLs of what a folder's page lists, each once. Those of folders end in a slash."""
    from yarl import URL

    base = URL(folder)
    if base.name and base.suffix not in (".html", ".htm"):
        base = base / ""
    home = address_of(base.join(URL(".")))
    shown = base.with_user(None).with_query(None)
    found: dict[str, Any] = {}
    for link in _Page(html).links:
        url = base.join(URL(link.target)).with_fragment(None)
        address = address_of(url)
        if address.host != home.host:
            continue
        if _is_paging(link, address, home):
            raise InputError(
                f"The listing of {shown} spans several pages, so one page lacks some of its "
                "files. Give a list of the files' URLs."
            )
        if not address.path.startswith(home.path.rstrip("/") + "/") or address.path == home.path:
            continue
        url = base.join(url.relative())  # with the folder's password, if it has one
        if found.setdefault(address.path, url).query != url.query:
            raise InputError(
                f"The listing of {shown} links to {url.name} with different queries, which may "
                "give the same rows or others. Give a list of the files' URLs."
            )
    return [str(url) for url in found.values()]


def _is_paging(link: _Link, address: Address, home: Address) -> bool:
    if _PAGING_RELATIONS.intersection(link.relations) or _PAGING_PATH.search(address.path):
        return True
    if address.path == home.path and _PAGING_QUERY.search(address.query):
        return True
    text = " ".join("".join(link.texts).lower().split())
    # An entry may itself be called "2" or "next.npy", and a folder above this one "2024".
    name, suffix = posixpath.splitext(posixpath.basename(address.path).lower())
    is_page = suffix in ("", ".html", ".htm", ".php")
    return is_page and text.strip("/") != name + suffix and bool(_PAGING_TEXT.search(text))
