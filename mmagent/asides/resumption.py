"""A turn that followed an interruption."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Resumption:
    notice: str
    """What the model was told before it wrote the turn."""
    kind: Literal["resumption"] = "resumption"

    @property
    def label(self) -> str:
        return "Resumed"

    def describe(self) -> str:
        return self.notice
