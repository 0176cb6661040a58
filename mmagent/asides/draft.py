"""A turn that speculation proposed."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Draft:
    text: str
    kind: Literal["draft"] = "draft"

    @property
    def label(self) -> str:
        return "Draft"

    def describe(self) -> str:
        return self.text
