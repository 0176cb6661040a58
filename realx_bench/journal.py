"""An append-only file of records. The last line for a slot is the one that counts."""

import logging
import os
import sys
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError

from mmagent.realx_bench.records import ErrorKind, Record, Slot

log = logging.getLogger(__name__)

_RECORD = TypeAdapter(Record)


class Entry(NamedTuple):
    """Just enough of a record to plan with, so that a long run stays small in memory."""

    offset: int
    error: ErrorKind | None
    scorer: str


class Journal:
    """Any number of processes may read it. One may append, from any of its threads."""

    def __init__(self, path: Path) -> None:
        self.entries: dict[Slot, Entry] = {}
        self._path = path
        self._end = 0
        self._lock = threading.Lock()
        if path.exists():
            self._scan()

    def append(self, record: Record) -> None:
        line = _RECORD.dump_json(record) + b"\n"
        with self._lock:
            with self._path.open("ab") as file:
                if file.tell() > self._end:  # a kill or a full disk tore the last line
                    file.truncate(self._end)
                file.write(line)
            self._note(record)
            self._end += len(line)

    def read(self, slots: Iterable[Slot]) -> Iterator[Record]:
        with open(self._path if self.entries else os.devnull, "rb") as file:  # noqa: PTH123
            for slot in slots:
                file.seek(self.entries[slot].offset)
                yield _RECORD.validate_json(file.readline())

    def clear(self) -> None:
        self._path.unlink(missing_ok=True)
        self.entries, self._end = {}, 0

    def _scan(self) -> None:
        with self._path.open("rb") as file:
            for number, line in enumerate(file, 1):
                if not line.endswith(b"\n"):
                    break
                try:
                    self._note(_RECORD.validate_json(line))
                except ValidationError:
                    if line.strip():
                        log.warning("%s, line %d: damaged, so it is left out.", self._path, number)
                self._end += len(line)

    def _note(self, record: Record) -> None:
        self.entries[record.slot] = Entry(self._end, record.error, sys.intern(record.scorer))
