"""Lay the site out like the repository, so that one relative link works in both.

MkDocs sees only docs/. With this hook, the site holds the README, the pages under docs/, and
every file that their links lead to, such as source, examples and benchmark results.
"""

import re
from pathlib import Path

from mkdocs.structure.files import File, Files, InclusionLevel

ROOT = Path(__file__).resolve().parents[1]
RELATIVE_LINK = re.compile(r"\]\((?!https?:|#)([^)#]+)")
SHOWN_BY_BROWSERS = {".md", ".png", ".txt"}


def linked_files(first_pages):
    """The pages, and all files that can be reached from them. MkDocs reports a missing one."""
    found = set()
    unread = list(first_pages)
    while unread:
        path = unread.pop().resolve()
        if path in found or not path.is_file():
            continue
        found.add(path)
        if path.suffix == ".md":
            links = RELATIVE_LINK.findall(path.read_text(encoding="utf-8"))
            unread += [path.parent / link for link in links]
    return sorted(found)


def site_file(path, config):
    name = path.relative_to(ROOT).as_posix()
    file = File(name, str(ROOT), config.site_dir, config.use_directory_urls)
    if path.suffix not in SHOWN_BY_BROWSERS:
        file.dest_uri += ".txt"  # or a click on a source file would download it
    if not name.startswith("docs/"):
        file.inclusion = InclusionLevel.NOT_IN_NAV  # it may be in the navigation, but need not
    return file


def on_files(files, config):
    theme = [file for file in files if file.src_dir != config.docs_dir]
    pages = [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]
    return Files(theme + [site_file(path, config) for path in linked_files(pages)])
