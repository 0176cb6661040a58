"""What one model passed to another."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class HandOff:
    text: str
    kind: Literal["hand_off"] = "hand_off"

    @property
    def label(self) -> str:
        return "Hand-off"

    def describe(self) -> str:
        return self.text
