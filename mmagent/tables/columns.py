"""From the column names in a file to the names that a caller asked for."""

import math
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

_MOST_NAMES_SHOWN = 12


@dataclass(frozen=True)
class Row:
    where: str
    """For messages, such as `questions.csv, row 3`."""
    values: Mapping[str, Any]
    """By canonical name, or else by `lower_snake_case` name. Blank and null cells are left out."""
    columns: tuple[str, ...] = ()
    """The `lower_snake_case` names of all its columns, blank ones included."""


@dataclass(frozen=True)
class BrokenRow:
    where: str
    cause: str

    @property
    def message(self) -> str:
        return f"{self.where}: {self.cause}"


class Columns:
    """Matches names whatever their case, spacing and punctuation."""

    def __init__(self, aliases: Mapping[str, Sequence[str]], required: Sequence[str]) -> None:
        self.required = tuple(required)
        self._aliases = {name: tuple(dict.fromkeys((name, *aliases.get(name, ())))) for name in required}
        self._aliases |= {name: tuple(dict.fromkeys((name, *others))) for name, others in aliases.items()}
        self._canonical = {_key(alias): name for name, others in self._aliases.items() for alias in others}
        self._canonical |= {_key(name): name for name in self._aliases}

    def recognised(self, names: Iterable[str]) -> set[str]:
        return {self._canonical[key] for name in names if (key := _key(name)) in self._canonical}

    def missing(self, names: Sequence[str]) -> str | None:
        """Why a table with these columns cannot be used, if a required one is absent."""
        found = self.recognised(names)
        for name in self.required:
            if name not in found:
                accepted = ", ".join(self._aliases[name])
                return f"no {name} column among {listed(names)}; name it one of: {accepted}"
        return None

    def row(self, where: str, names: Sequence[str], cells: Iterable[object]) -> Row | BrokenRow:
        exact = {_key(name) for name in names}
        values: dict[str, Any] = {}
        origins: dict[str, str] = {}
        for number, (name, cell) in enumerate(zip(names, cells, strict=False), 1):
            if is_blank(cell):
                continue
            target = self._canonical.get(_key(name))
            outranked = target is not None and _key(target) != _key(name) and _key(target) in exact
            if target is None or outranked:
                values.setdefault(_normalise(name) or f"column_{number}", cell)
            elif values.setdefault(target, cell) != cell:
                both = f"{listed([origins[target]])} and {listed([name])}"
                return BrokenRow(where, f"columns {both} disagree; keep one, or name only one {target!r}")
            else:
                origins[target] = name
        for name in self.required:
            if name not in values:
                return BrokenRow(where, self.missing(names) or f"the {name} is empty")
        return Row(where, values, tuple(map(_normalise, names)))


def is_blank(cell: object) -> bool:
    if isinstance(cell, str):
        return not cell or cell.isspace()
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


def listed(names: Sequence[str]) -> str:
    shown = [repr(name[:40]) for name in names[:_MOST_NAMES_SHOWN]]
    return ", ".join(shown) + (", ..." if len(names) > len(shown) else "")


def _normalise(name: str) -> str:
    return _snake_case(name[:200])


@lru_cache(maxsize=1024)
def _snake_case(name: str) -> str:
    return re.sub(r"[\W_]+", "_", unicodedata.normalize("NFKC", name).casefold()).strip("_")


def _key(name: str) -> str:
    return _normalise(name).replace("_", "")
