"""The policy that the settings mean: one model, inside whichever wrappers bring in a second."""

from mmagent.backends.choose import ModelChoice, choose_model
from mmagent.errors import InputError
from mmagent.scouting import with_scout
from mmagent.settings import Settings
from mmagent.speculation import with_drafter

_PARTNER_OPTIONS = (
    *("draft_model", "draft_adapter", "draft_base_url", "speculate", "calibration"),
    *("scout_model", "scout_adapter", "scout_base_url"),
)


def choose_policy(settings: Settings) -> ModelChoice:
    """Each wrapper returns the choice as it is unless its options are set, and loads no weights yet."""
    return with_scout(with_drafter(choose_model(settings), settings), settings)


def refuse_partners(settings: Settings, purpose: str) -> None:
    """For training on a model's own samples, where a turn by any other would be off-policy."""
    for name in _PARTNER_OPTIONS:
        if getattr(settings, name):
            raise InputError(
                f"--{name.replace('_', '-')} does not apply to {purpose}, which learns from one model's own "
                "turns and loads no second. Use --prefetch, which is lossless."
            )
