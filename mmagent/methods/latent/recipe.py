"""The recipe of `mmagent train latent`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, WrapValidator, with_config

from mmagent.training.recipe import EXACT_KEYS, Lora, Positive, Recipe, Weight, read_recipe

_Rate = Annotated[float, Field(gt=0, le=1)]


def _explain_hide(value: object, validate: Callable[[object], object]) -> object:
    try:
        return validate(value)
    except ValueError:
        raise ValueError("expected all, or a share above 0 and up to 1") from None


@with_config(EXACT_KEYS)
@dataclass(frozen=True, kw_only=True)
class Latent:
    hide: Annotated[_Rate | Literal["all"], WrapValidator(_explain_hide)] = 0.5
    min_tokens: Positive = 8
    compress: Annotated[int, Field(ge=1, le=64)] = 1
    format_share: Annotated[float, Field(ge=0, lt=1)] = 0.5
    link_steps: Annotated[int, Field(ge=20)] = 1500
    link_learning_rate: _Rate = 3e-3
    joint_learning_rate: _Rate = 5e-5
    span_weight: Weight = 0.0
    passes: Annotated[int, Field(ge=2, le=64)] = 2

    def size_at(self, step: int, steps: int) -> int:
        """Return the words in a latent step at update `step` of the `steps` in stage 1.

        It is one for the first half. In the second it doubles at equal intervals, up to `compress`.
        """
        doublings = (self.compress - 1).bit_length()
        done = 0 if 2 * step < steps else 1 + (2 * step - steps) * doublings // max(1, steps)
        return min(1 << done, self.compress)


@with_config(EXACT_KEYS)
@dataclass(frozen=True, kw_only=True)
class LatentRecipe(Recipe):
    """SFT's recipe with a `latent` section, whose keys docs/latent.md describes."""

    stage = "latent"
    folder = Path(__file__).with_name("recipes")
    card_figures = {"Last text loss": "text_loss", "Last link loss": "link_loss"}
    after_tokenising = Recipe.after_tokenising + r"|latent\.(?!hide|min_tokens)"

    lora: Lora = Lora()
    latent: Latent = Latent()


def load_latent_recipe(source: str | None, overrides: Sequence[str] = (), **given: Any) -> LatentRecipe:
    return read_recipe(LatentRecipe, source, overrides, given)
