"""The messages of one conversation, in the form that chat endpoints take."""

from dataclasses import dataclass
from typing import Any

from mmagent.backends.endpoint.quirks import IMAGE_FLAG
from mmagent.errors import ServiceError
from mmagent.images import data_url
from mmagent.policy import Message, View
from mmagent.protocol.inert import CONTROL_TOKENS, defuse

# Above this, lossless encoding costs more time and bandwidth than it saves detail.
_LARGEST_PNG_PIXELS = 600_000


@dataclass(frozen=True, eq=False)
class _Image:
    id: str
    url: str
    from_user: bool


class History:
    def __init__(self) -> None:
        self._messages: list[tuple[str, list[str | _Image]]] = []

    @property
    def images(self) -> list[_Image]:
        return [part for _, parts in self._messages for part in parts if isinstance(part, _Image)]

    def copy(self) -> "History":
        copied = History()
        copied._messages = [(role, list(parts)) for role, parts in self._messages]
        return copied

    def add(self, message: Message) -> None:
        parts = [
            _encode(part, message.from_user) if isinstance(part, View) else defuse(part, CONTROL_TOKENS)
            for part in message.parts
        ]
        # A turn that never came leaves two user messages in a row, which many templates refuse.
        if self._messages and self._messages[-1][0] == message.role:
            self._messages[-1][1].extend(["\n\n", *parts])
        else:
            self._messages.append((message.role, parts))

    def add_reply(self, text: str) -> None:
        self._messages.append(("assistant", [defuse(text, CONTROL_TOKENS) or "(nothing)"]))

    def drop_unanswered(self) -> None:
        if self._messages[-1][0] == "user":
            self._messages.pop()

    def to_json(self, max_images: int | None) -> list[dict[str, Any]]:
        kept = self._within(max_images)
        return [{"role": role, "content": _content(parts, kept)} for role, parts in self._messages]

    def _within(self, max_images: int | None) -> list[_Image]:
        """The user's own images, then the newest of the tools'."""
        if max_images is None:
            return self.images
        own = [image for image in self.images if image.from_user]
        if len(own) > max_images:
            raise ServiceError(
                f"The endpoint takes {max_images} image(s) a request, but you gave {len(own)}. {IMAGE_FLAG}",
                "rejected",
            )
        return (
            own + [image for image in reversed(self.images) if not image.from_user][: max_images - len(own)]
        )


def _encode(view: View, from_user: bool) -> _Image:
    small = view.size[0] * view.size[1] <= _LARGEST_PNG_PIXELS
    return _Image(view.picture.id, data_url(view.render(), "PNG" if small else "JPEG", 95), from_user)


def _content(parts: list[str | _Image], kept: list[_Image]) -> str | list[dict[str, Any]]:
    shown = [
        part if isinstance(part, str) or part in kept else f"[{part.id} is not shown: too many images]"
        for part in parts
    ]
    if all(isinstance(part, str) for part in shown):
        return "".join(map(str, shown))
    return [
        {"type": "text", "text": part}
        if isinstance(part, str)
        else {"type": "image_url", "image_url": {"url": part.url}}
        for part in shown
        if not isinstance(part, str) or part.strip()  # some APIs refuse a blank part
    ]
