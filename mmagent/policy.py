"""What the loop needs from a model. Backends implement it, and wrappers can stand in between."""

from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypeAlias

from PIL import Image

from mmagent.asides import Aside
from mmagent.errors import MMAgentError
from mmagent.images import Picture
from mmagent.stop import Stop


class ContextFullError(MMAgentError):
    """The conversation no longer fits the model."""


@dataclass(frozen=True)
class View:
    """An image at the size the model sees it."""

    picture: Picture
    size: tuple[int, int]
    tiled: bool = False
    """Show it as tiles and an overview, where the model can."""

    def render(self) -> Image.Image:
        pixels = self.picture.pixels
        return pixels if pixels.size == self.size else pixels.resize(self.size, Image.Resampling.BICUBIC)


@dataclass(frozen=True)
class Message:
    role: Literal["system", "user", "assistant"]
    parts: Sequence[str | View]
    from_user: bool = True
    """False for an observation, whose images go first when a server limits their number."""


@dataclass(frozen=True)
class Sampling:
    max_tokens: int = 1024
    temperature: float = 0.0
    top_p: float = 1.0
    seed: int | None = None
    prefill: str = ""
    """Text to put in the model's mouth, where the backend can."""
    turn_end: Callable[[str], int | None] = lambda text: None
    """Where the turn is over, once the text holds a whole action and not just a mention of one."""
    alternatives: int = 0
    """How many of the likeliest tokens to report at each step."""


Alternatives: TypeAlias = tuple[tuple[str, float], ...]
"""The likeliest tokens at one step, best first, as text and log-prob."""


@dataclass(frozen=True)
class Reply:
    text: str
    truncated: bool = False
    """It was cut off by a token limit."""
    generated_tokens: int = 0
    prompt_tokens: int = 0
    images_encoded: int = 0
    alternatives: tuple[Alternatives, ...] = ()
    """One for each sampled token, if they were asked for and the backend has them."""
    asides: tuple[Aside, ...] = ()


class Conversation(Protocol):
    """One episode's history on the model's side. It only ever grows."""

    def observe(self, message: Message) -> None:
        """Append a message for the model to read."""

    def sample(self, sampling: Sampling, stop: Stop) -> Generator[str, None, Reply]:
        """Append the model's next turn, yielding its text as it comes.

        Raises `Stopped`, `ServiceError` or `ContextFullError`; the conversation can go on afterwards.
        """

    def close(self) -> None: ...


class Policy(Protocol):
    """A model. Any number of threads may each hold a conversation with it."""

    @property
    def fingerprint(self) -> Mapping[str, Any]:
        """JSON that tells this model from another, with at least `name` and `backend`. It holds no key."""

    def open(self) -> Conversation: ...

    def close(self) -> None: ...


def complete(policy: Policy, prompt: str, max_tokens: int = 512) -> Reply:
    """One greedy reply to one text prompt, outside any episode."""
    conversation = policy.open()
    try:
        conversation.observe(Message("user", [prompt]))
        turn = conversation.sample(Sampling(max_tokens), Stop())
        while True:
            next(turn)
    except StopIteration as finished:
        reply: Reply = finished.value
        return reply
    finally:
        conversation.close()
