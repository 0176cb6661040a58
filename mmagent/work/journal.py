"""Each finished piece of a task's work, by name, in a file that only grows."""

import json
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from mmagent.errors import InputError
from mmagent.work.snapshots import Snapshot

T = TypeVar("T")

_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


class Journal:
    """Threads may share one."""

    def __init__(self, path: Path) -> None:
        self.files: Snapshot = {}
        """The workspace as the latest entry left it."""
        self._path = path
        self._earlier: dict[str, Any] = {}
        self._lock = threading.Lock()
        if path.exists():
            self._read()

    def __len__(self) -> int:
        return len(self._earlier)

    def recall(self, key: str, kind: type[T]) -> T | None:
        """What an earlier process noted."""
        try:
            return _adapter(kind).validate_python(self._earlier[key]) if key in self._earlier else None
        except ValidationError:
            raise self._damaged(f"entry {key!r}") from None

    def note(self, key: str, value: object, files: Snapshot | None = None) -> None:
        entry = {"key": key, "value": _adapter(type(value)).dump_python(value, mode="json")}
        with self._lock, self._path.open("a", encoding="ascii", newline="") as file:
            if files is not None and files != self.files:
                entry["files"] = self.files = files
            file.write(json.dumps(entry) + "\n")

    def _read(self) -> None:
        with self._path.open("r+b") as file:
            for number, line in enumerate(file, 1):
                if not line.endswith(b"\n"):  # a kill or a full disk tore it
                    file.truncate(file.tell() - len(line))
                    return
                try:
                    entry = json.loads(line)
                    self._earlier[entry["key"]] = entry["value"]
                    self.files = dict(entry.get("files", self.files))
                except (ValueError, KeyError, TypeError, RecursionError):
                    raise self._damaged(f"line {number}") from None

    def _damaged(self, where: str) -> InputError:
        return InputError(f"{self._path}, {where}: damaged, so the work cannot resume; use a new workspace")
