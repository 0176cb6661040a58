"""What a task reports as it runs, besides the events of its conversation."""

from dataclasses import dataclass
from typing import TypeAlias

from mmagent.events import Event
from mmagent.work.verdict import Finding


@dataclass(frozen=True)
class StageBegan:
    number: int
    title: str


@dataclass(frozen=True)
class CellFilled:
    image: str
    column: str
    answer: str | None
    done: int
    total: int


@dataclass(frozen=True)
class Checked:
    """The visible checks ran."""

    failures: tuple[Finding, ...]


WorkEvent: TypeAlias = Event | StageBegan | CellFilled | Checked
