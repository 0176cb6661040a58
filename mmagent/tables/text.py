"""Opening a text file of any size in the encoding it was saved in."""

from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from mmagent.errors import InputError
from mmagent.files import choose_encoding, sniff_encoding

MAX_ROW_CHARS = 256 << 20
TOO_LONG = f"longer than the limit of {MAX_ROW_CHARS >> 20} MiB a row"


def open_text(path: Path, start: bytes) -> TextIO:
    """`path`, whose first bytes are `start`, with Unix line ends."""
    if start[:512].count(0) > 1 and not sniff_encoding(start).startswith(("utf-16", "utf-32")):
        raise InputError(f"{path}: not a CSV, TSV, JSONL, JSON, parquet or Arrow file")
    with path.open("rb") as binary:
        return path.open(encoding=choose_encoding(binary, path))


def numbered_lines(file: TextIO, path: Path) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_ROW_CHARS + 1), ""), 1):
        if len(line) > MAX_ROW_CHARS:
            raise InputError(f"{path}, row {number}: {TOO_LONG}")
        # Joining files leaves their byte order marks in the middle, and DOS ends one with Ctrl-Z.
        yield number, line.lstrip("\ufeff\x1a")


def place(path: Path, row: int, line: int | None = None) -> str:
    """Spreadsheets count rows and editors count lines, so give both where they differ."""
    return f"{path.name}, row {row}" + ("" if line in (None, row) else f" (line {line})")
