"""Read DeepEyesV2's SFT rows (`messages` and `images`) as trajectories.

Its prompts are dropped and its observations parsed, so that a profile words them as it will at inference.
"""

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from mmagent.errors import InputError
from mmagent.files import clean
from mmagent.images import Gallery
from mmagent.protocol.parser import parse_turn
from mmagent.tables import BrokenRow, Row, scan_rows
from mmagent.tools.builtin import built_in_specs
from mmagent.training.data.deepeyes_files import ImageFinder, find_tables
from mmagent.training.data.demonstration import Demonstration
from mmagent.trajectory import Exchange, Trajectory
from mmagent.types import Answer, Hit, Observation, Step, ToolCall, ToolResult, Usage

MARKER = "<image>"

_INSTRUCTIONS = re.compile("You must put your answer inside|Reason step by step inside <think>")
_CODE_RESULT = re.compile(
    r"Code execution result:\s*stdout:\n```\n(.*?)\n?```\s*stderr:\n```\n(.*?)\n?```", re.DOTALL
)
_ENTRY = re.compile(r"(?:## Web Results\n|\n\n)\d+\. (?=\[|<image>|\n\[)")
_TEXT_HIT = re.compile(r"\[(.*?)\]\(((?:(?!\]\()\S)*)\)(?:\nDate published: ([^\n]*))?(.*)", re.DOTALL)


def read_deepeyes(path: Path) -> Iterator[Demonstration]:
    with ExitStack() as stack:
        images = ImageFinder(path, stack)
        for name, table in find_tables(path, stack):
            for row in scan_rows(table, {"messages": (), "images": ("image",)}, ["messages"]):
                digest = hashlib.sha256(ascii(row.values).encode()).hexdigest()
                yield Demonstration(
                    row.where.replace(table.name, name), digest, partial(_convert, row, images)
                )


def _convert(row: Row | BrokenRow, finder: ImageFinder) -> Trajectory:
    if isinstance(row, BrokenRow):
        raise InputError(row.message.removeprefix(f"{row.where}: "))
    system, messages = _messages(row.values["messages"])
    files = row.values.get("images", [])
    files = files if isinstance(files, list) else [files]
    if (markers := sum(text.count(MARKER) for text in messages[::2])) != len(files):
        raise InputError(f"it has {markers} {MARKER} markers for {len(files)} images")
    gallery = Gallery()
    ids = iter([gallery.add(finder.find(file)).id for file in files])
    exchanges = list(_exchanges(messages, ids))
    used = {call.name for exchange in exchanges for step in exchange.steps for call in step.calls}
    named = {"python": "```python", "search": '"search"', "image_search": '"image_search"'}
    offered = used | {tool for tool, mention in named.items() if mention in system}
    tools = tuple(spec for spec in built_in_specs() if spec.name in offered)
    return Trajectory(**vars(exchanges[-1]), earlier=tuple(exchanges[:-1]), tools=tools, images=dict(gallery))


def _messages(cell: object) -> tuple[str, list[str]]:
    """The system prompt, and the texts of the user and the assistant in turn."""
    if not isinstance(cell, list) or not all(
        isinstance(message, Mapping) and isinstance(message.get("content"), str) for message in cell
    ):
        raise InputError("`messages` must be a list of objects with a `role` and a text `content`")
    has_system = bool(cell) and str(cell[0].get("role")).strip().lower() == "system"
    turns: Sequence[Mapping[str, Any]] = cell[has_system:]
    for index, message in enumerate(turns):
        expected = ("assistant",) if index % 2 else ("user", "tool", "observation")
        if str(message.get("role")).strip().lower() not in expected:
            number, role = index + 1 + has_system, message.get("role")
            raise InputError(f"message {number} should be the {expected[0]}'s, but its role is {role!r:.40}")
    if not turns or len(turns) % 2:
        raise InputError("the last message should be the assistant's")
    texts = [clean(message["content"]).replace("\r\n", "\n") for message in turns]
    return cell[0]["content"] if has_system else "", texts


def _exchanges(messages: Sequence[str], ids: Iterator[str]) -> Iterator[Exchange]:
    steps: list[Step] = []
    for heard, said in zip(messages[::2], messages[1::2], strict=True):
        images = tuple(next(ids) for _ in range(heard.count(MARKER)))
        if steps:
            steps[-1] = replace(steps[-1], observation=_observation(steps[-1].calls, heard, images))
        else:
            question, inputs = _INSTRUCTIONS.split(heard)[0].replace(MARKER, "").strip(), images
            if not question and not inputs:
                raise InputError("a question is empty")
        turn = parse_turn(said, built_in_specs())
        steps.append(turn.as_step(said))
        if isinstance(turn.action, Answer):
            yield Exchange(question, turn.action.text, "answer", tuple(steps), Usage(), inputs)
            steps = []
    if steps:
        raise InputError(f"its last turn is not an answer. {steps[-1].malformed or ''}".strip())


def _observation(calls: Sequence[ToolCall], text: str, images: tuple[str, ...]) -> Observation:
    if len(calls) > 1:
        raise InputError("a turn makes several calls, and this format holds one result for a turn")
    body = text.strip().removeprefix("<tool_response>").removesuffix("</tool_response>").strip()
    results = tuple(_result(call, body, images) for call in calls)
    error = not results or results[0].error
    return Observation(text.replace(MARKER, ""), error, images=images, results=results)


def _result(call: ToolCall, body: str, images: tuple[str, ...]) -> ToolResult:
    if call.name == "python" and (streams := _CODE_RESULT.match(body)):
        raised = re.search(r"Traceback|Error\b", streams[2]) is not None
        return ToolResult(streams[1], images, stderr=streams[2], error=raised)
    if call.name in ("search", "image_search") and "## Web Results" in body:
        thumbnails = iter(images)
        return ToolResult("", images, tuple(_hit(entry, thumbnails) for entry in _ENTRY.split(body)[1:]))
    return ToolResult(body.replace(MARKER, "").strip(), images, error=body.startswith("Error:"))


def _hit(entry: str, thumbnails: Iterator[str]) -> Hit:
    image = next(thumbnails) if MARKER in entry else None
    entry = entry.replace(MARKER, "").strip()
    if linked := _TEXT_HIT.fullmatch(entry):
        return Hit(linked[1], linked[2], linked[4].strip(), linked[3] or "", image)
    return Hit(entry.removeprefix("[").removesuffix("]"), "", image=image)
