"""A stretch of thought in continuous states."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class LatentSpan:
    text: str
    kind: Literal["latent_span"] = "latent_span"

    @property
    def label(self) -> str:
        return "Latent reading"

    def describe(self) -> str:
        return self.text
