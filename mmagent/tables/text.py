"""Opening a text file of any size in the encoding it was saved in."""

import codecs
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from mmagent.errors import InputError
from mmagent.files import sniff_encoding

MAX_ROW_CHARS = 256 << 20
TOO_LONG = f"longer than the limit of {MAX_ROW_CHARS >> 20} MiB a row"

# Western text hardly ever has this many accents in a row; Chinese or Cyrillic in a legacy encoding does.
_ANOTHER_SCRIPT = re.compile(rb"[\x80-\xff]{4}")


def _fall_back_to_windows(error: UnicodeError) -> tuple[str, int]:
    """A file can look like UTF-8 for gigabytes before its first Windows-1252 byte."""
    if not isinstance(error, UnicodeDecodeError) or _ANOTHER_SCRIPT.match(error.object, error.start):
        raise error
    return error.object[error.start : error.end].decode("cp1252"), error.end


codecs.register_error("mmagent-windows", _fall_back_to_windows)


def open_text(path: Path, start: bytes) -> TextIO:
    """`path`, whose first bytes are `start`, with Unix line ends."""
    encoding = sniff_encoding(start)
    if encoding in ("utf-16", "utf-32") or encoding.endswith(("-le", "-be")):
        return path.open(encoding=encoding)
    if start[:512].count(0) > 1:
        raise InputError(f"{path}: not a CSV, TSV, JSONL, JSON, parquet or Arrow file")
    return path.open(encoding="utf-8-sig", errors="mmagent-windows")


def numbered_lines(file: TextIO, path: Path) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_ROW_CHARS + 1), ""), 1):
        if len(line) > MAX_ROW_CHARS:
            raise InputError(f"{path}, row {number}: {TOO_LONG}")
        # Joining files leaves their byte order marks in the middle, and DOS ends one with Ctrl-Z.
        yield number, line.lstrip("\ufeff\x1a")


def place(path: Path, row: int, line: int | None = None) -> str:
    """Spreadsheets count rows and editors count lines, so give both where they differ."""
    return f"{path.name}, row {row}" + ("" if line in (None, row) else f" (line {line})")
