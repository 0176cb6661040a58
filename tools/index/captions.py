"""Titles, captions and links for the files, from tables that name them however people do."""

import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from mmagent.errors import InputError
from mmagent.tables import read_rows
from mmagent.tools.index.sources import storable

_COLUMNS = {
    "file": (
        *("file", "file_name", "filename", "file_path", "filepath", "path"),
        *("image", "image_path", "image_file", "image_name", "img", "photo", "document"),
    ),
    "title": ("title", "name", "headline", "label"),
    "caption": ("caption", "captions"),
    "description": ("description", "summary", "alt", "alt_text"),
    "text": ("text", "content"),
    "url": ("url", "link", "page_url", "source_url", "href"),
}
_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json")


@dataclass
class Caption:
    title: str = ""
    url: str = ""
    lines: list[str] = field(default_factory=list)


def is_captions_file(path: Path) -> bool:
    return path.stem.lower() in ("captions", "metadata") and path.suffix.lower() in _SUFFIXES


class Captions:
    """What the tables say about each of `names`, the files in `folder`."""

    def __init__(self, folder: Path, names: Iterable[str]) -> None:
        self.by_name: defaultdict[str, Caption] = defaultdict(Caption)
        self.unused: list[str] = []
        self._folder = folder.resolve()
        self._names = set(names)
        self._by_path: defaultdict[str, list[str]] = defaultdict(list)
        self._by_ending: defaultdict[str, list[str]] = defaultdict(list)
        for name in sorted(self._names):
            self._by_path[_folded(name)].append(name)
            for ending in {*_endings(name), *_endings(posixpath.splitext(name)[0])}:
                self._by_ending[ending].append(name)

    def read(self, table: Path) -> None:
        beside = table.parent.resolve()
        base = beside.relative_to(self._folder).as_posix() if beside.is_relative_to(self._folder) else ""
        rows = list(read_rows(table, columns=_COLUMNS, required=("file",)))
        described = False
        for row in rows:
            cells = {column: _text(row.values.get(column)) for column in _COLUMNS}
            lines = [cells[column] for column in ("caption", "description", "text") if cells[column]]
            described = described or bool(lines or cells["title"] or cells["url"])
            matches = self._find(cells["file"], base)
            if len(matches) != 1:
                problem = f"could be {matches[0]} or {matches[1]}" if matches else "is not in the folder"
                self.unused.append(f"{row.where}: {cells['file'][:200]!r} {problem}")
                continue
            caption = self.by_name[matches[0]]
            caption.title, caption.url = caption.title or cells["title"], caption.url or cells["url"]
            caption.lines += [line for line in dict.fromkeys(lines) if line not in caption.lines]
        if rows and not described:
            raise InputError(f"{table}: no row has a title, caption, description, text or url")

    def _find(self, written: str, base: str) -> list[str]:
        """The files that `written` could mean, trying the most literal readings first."""
        path = written.replace("\\", "/")
        for spelling in (path, unquote(path)):
            for start in (base, ""):
                name = posixpath.normpath(posixpath.join(start, spelling))
                name = name.removeprefix(f"{self._folder.as_posix()}/")
                if matches := [name] if name in self._names else self._by_path.get(_folded(name)):
                    return matches
        # A path with too few folders or no suffix, or with too many, as from another machine.
        endings = _endings(posixpath.normpath(path))
        return self._by_ending.get(endings[0]) or next(filter(None, map(self._by_path.get, endings)), [])


def _folded(path: str) -> str:
    return unicodedata.normalize("NFC", path).casefold()


def _endings(path: str) -> list[str]:
    parts = _folded(path).split("/")[-32:]
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _text(value: object) -> str:
    if isinstance(value, dict):  # as the datasets library writes an image
        value = value.get("path")
    items = value if isinstance(value, list) else [value]
    return storable("\n".join(str(item) for item in items if item is not None))
