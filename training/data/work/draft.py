"""A task while it is being made: its folder, its random choices and its wording."""

import csv
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from typing import Any, TypeAlias

from mmagent.realx_bench.practice.splits import WORDINGS as PRACTICE_WORDINGS
from mmagent.utils.package_data import read_package_data

WORDINGS = read_package_data(__package__, "wordings.yaml")

TaskKeys: TypeAlias = dict[str, Any]
"""The content of a task file."""


@dataclass
class Draft:
    folder: Path
    rng: Random
    split: str
    closely: bool = True
    """The solution enlarges a chart or a receipt. If not, it reads the first view, which costs a third."""
    turns: list[str] = field(default_factory=list)
    """The solution of the task's conversation, through all its stages and repairs."""
    cells: dict[str, list[str]] = field(default_factory=dict)
    """The solution for each image of a stage with `each`."""
    _names: set[str] = field(default_factory=set)

    def word(self, key: str, /, **blanks: object) -> str:
        """Choose one of this split's wordings, and fill its blanks."""
        if not (wordings := WORDINGS["terms"].get(key)):
            *shared, validation, test = WORDINGS[key]
            wordings = {"train": shared, "validation": [validation], "test": [test]}[self.split]
        wording: str = self.rng.choice(wordings)
        return wording.format(**blanks)

    def name(self, key: str, /, **blanks: object) -> str:
        """Choose a name for a file, a column or a key, which nothing else in the task has."""
        name, rng = self.word(key, **blanks), self.rng
        is_made_up = self.split == "train" and rng.random() < 0.35
        while is_made_up or name in self._names:
            word, is_made_up = rng.choice(PRACTICE_WORDINGS["words"]), False
            name = rng.choice((f"{word}_{name}", f"{name}_{word}", word, f"{word}s"))
        self._names.add(name)
        return name

    def write_table(self, name: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
        """Save a CSV file in the task's folder, and return its name."""
        with (self.folder / name).open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([columns, *rows])
        return name


def json_checks(file: str, values: dict[str, str | float], tolerance: float = 0.0) -> list[TaskKeys]:
    """Return a visible check of an object's keys and types, and a hidden one of its values."""
    types = {str: "string", int: "integer", float: "number"}
    properties = {key: {"type": types[type(value)]} for key, value in values.items()}
    return [
        {"json": file, "schema": {"type": "object", "properties": properties, "required": list(values)}},
        {"values": file, "equal": values, "tolerance": tolerance},
    ]
