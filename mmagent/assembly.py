"""The policy that the settings mean: one model, inside whichever wrappers bring in a second."""

from mmagent.backends.choose import ModelChoice, choose_model
from mmagent.scouting import with_scout
from mmagent.settings import Settings


def choose_policy(settings: Settings) -> ModelChoice:
    """Each wrapper returns the choice as it is unless its options are set, and loads no weights yet."""
    choice = choose_model(settings)
    return with_scout(choice, settings)
