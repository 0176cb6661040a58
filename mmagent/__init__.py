"""Vision-language agents that crop, run Python and search before they answer.

The names in `__all__` are the public API. They load on first use, to keep the command line quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mmagent.agent import Agent, Chat
    from mmagent.errors import InputError, MMAgentError, ServiceError, ToolError
    from mmagent.events import Finished, Observed, TextDelta, TurnEnded
    from mmagent.stop import Stop
    from mmagent.trajectory import Trajectory

__version__ = "0.1.0"
__all__ = [
    "Agent",
    "Chat",
    "Finished",
    "InputError",
    "MMAgentError",
    "Observed",
    "ServiceError",
    "Stop",
    "TextDelta",
    "ToolError",
    "Trajectory",
    "TurnEnded",
]


def __getattr__(name: str) -> object:
    if name in __all__:
        for module in ("errors", "stop", "events", "agent"):
            if found := getattr(import_module(f"mmagent.{module}"), name, None):
                return found
    raise AttributeError(f"module 'mmagent' has no attribute {name!r}")
