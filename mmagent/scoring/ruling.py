"""The three outcomes of a rule."""

from typing import NamedTuple


class Ruling(NamedTuple):
    right: bool | None
    """False means wrong for certain. None leaves the answer to a judge."""
    reason: str


UNDECIDED = Ruling(None, "No rule matches it to the reference.")
HEDGE = Ruling(False, "It offers more than one answer.")
DIFFERENT_NUMBER = Ruling(False, "Its number or unit differs from the reference.")
