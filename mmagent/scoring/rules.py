"""Decide what can be decided without a model."""

from typing import NamedTuple

from mmagent.types import Task

VERSION = 1


class Ruling(NamedTuple):
    right: bool | None
    reason: str


def decide(task: Task, prediction: str) -> Ruling:
    said = prediction.casefold().rstrip(". ").split()
    if not said:
        return Ruling(False, "No answer was given.")
    if any(said == answer.casefold().rstrip(". ").split() for answer in task.answers):
        return Ruling(True, "Matches the reference.")
    return Ruling(None, "No rule matches it to the reference.")
