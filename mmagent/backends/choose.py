"""Decide which model the settings mean, without loading it yet."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from mmagent.errors import InputError, require_extra
from mmagent.policy import Policy
from mmagent.protocol.profile import Profile, load_profile
from mmagent.protocol.prompts import check_templates
from mmagent.settings import Settings

if TYPE_CHECKING:
    from mmagent.backends.local.checkpoint import Checkpoint


@dataclass(frozen=True)
class ModelChoice:
    fingerprint: Mapping[str, Any]
    description: str
    """Its name or architecture, from which a profile is chosen."""
    load: Callable[[], Policy]
    saved_profile: str | None = None
    """The profile that it was fine-tuned with."""
    facts: Mapping[str, Any] = field(default_factory=dict)
    """Profile values that its processor dictates."""

    def profile(self, settings: Settings) -> Profile:
        profile = load_profile(
            settings.profile or self.saved_profile,
            self.description,
            coords=settings.coords,
            max_pixels=settings.max_pixels,
            max_turn_tokens=settings.max_turn_tokens,
            **self.facts,
        )
        check_templates(profile)
        return profile


def choose_model(settings: Settings) -> ModelChoice:
    if settings.base_url:
        from mmagent.backends.endpoint import EndpointPolicy

        if settings.adapter:
            raise InputError(
                "--adapter works with local models only. Have the server load it (vLLM: --lora-modules), "
                "then pass its name as --model and its folder as --profile."
            )
        policy = EndpointPolicy(settings.base_url, settings.model, settings.api_key)
        return ModelChoice(policy.fingerprint, policy.description, lambda: policy)

    require_extra("local", "Without --base-url, the model", "torch", "transformers")
    from mmagent.backends.local.checkpoint import find_checkpoint

    return choice_of(find_checkpoint(settings))


def choice_of(checkpoint: "Checkpoint") -> ModelChoice:
    return ModelChoice(
        checkpoint.fingerprint,
        checkpoint.description,
        checkpoint.load,
        checkpoint.saved_profile,
        checkpoint.facts,
    )
