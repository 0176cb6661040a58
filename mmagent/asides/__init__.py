"""What happened in a step besides the model's words. The loop carries these, and never looks inside.

Each has a `kind`, which tells them apart in a file, and a `label` and `describe()` for traces.
"""

from typing import TypeAlias

from mmagent.asides.draft import Draft
from mmagent.asides.hand_off import HandOff
from mmagent.asides.latent_span import LatentSpan
from mmagent.asides.resumption import Resumption

Aside: TypeAlias = Draft | HandOff | LatentSpan | Resumption

__all__ = ["Aside", "Draft", "HandOff", "LatentSpan", "Resumption"]
