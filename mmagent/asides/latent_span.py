"""A stretch of thought in continuous states."""

from dataclasses import dataclass
from typing import Literal

OPEN, CLOSE = "<latent>", "</latent>"
"""How the anchors are written in a turn's text."""
LINK_FILE = "hybrid_link.json"
"""Marks the folder of a model or adapter that thinks in such spans."""

Exit = Literal["natural", "forced", "cut_off"]

_ENDINGS = {"natural": "ended by the model", "forced": "ended at the limit", "cut_off": "cut off"}


@dataclass(frozen=True)
class LatentSpan:
    text: str
    """The token nearest to each step. It need not be what the model made of them."""
    steps: int = 0
    """Each is a whole pass through the model. The two anchors count as text tokens."""
    exit: Exit = "natural"
    similarity: float = 0.0
    """The mean cosine between the steps and those tokens."""
    intervention: str | None = None
    """How the steps were tampered with, if they were."""
    donor: str | None = None
    """After a swap, the words that the other item's steps were trained to stand for."""
    kind: Literal["latent_span"] = "latent_span"

    @property
    def label(self) -> str:
        return "Latent reading (may not be faithful)"

    def describe(self) -> str:
        facts = [f"{self.steps} latent step{'s' * (self.steps != 1)}", _ENDINGS[self.exit]]
        facts += [f"cosine {self.similarity:.2f} to these tokens"] * bool(self.steps)
        facts += [f"intervention: {self.intervention}"] * bool(self.intervention)
        facts += [f'from an item that thought "{(self.donor or "").strip()}"'] * bool(self.donor)
        return f"{self.text.strip()}\n({', '.join(facts)})".strip()
