"""Read the body of a `<tool_call>`, in JSON or in Qwen3.5's XML, and match it to a tool."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from mmagent.types import ToolCall, ToolSpec

MAX_NESTING = 32

_CLOSING = "</tool_call>"
CALL_SHAPE = '{"name": "...", "arguments": {...}}'
_JSON_START = re.compile(r"\s*(?:```(?:json)?\s*)?")
_AFTER_BODY = re.compile(r"\s*(?:```\s*)?(?:(?P<tag></tool_call>)|(?=<tool_call>)|\Z)")
_FUNCTION = re.compile(r"\s*<function=([^>\n]{1,100})>")
_PARAMETER = re.compile(r"\s*<parameter=([^>\n]{1,100})>\n?")
_FUNCTION_END = re.compile(r"\s*</function>")
# Models write real line breaks inside JSON strings.
_DECODER = json.JSONDecoder(strict=False)

# What models call our tools when they follow their own training and not the prompt.
_OTHER_NAMES = {"image_zoom_in_tool": "crop", "code_interpreter": "python", "web_search": "search"}


class CallError(Exception):
    """The message goes to the model. `end` is where the call's closing tag ends, if it has one."""

    def __init__(self, problem: str, end: int | None = None) -> None:
        super().__init__(problem)
        self.end = end


class _XmlText(str):
    """An XML parameter, which has no type until the tool's schema gives it one."""


def read_calls(text: str, start: int) -> tuple[list[ToolCall], int | None]:
    """The calls in the block whose body begins at `start`, and the end of its closing tag."""
    try:
        calls, position = (_read_xml if _FUNCTION.match(text, start) else _read_json)(text, start)
        after = _AFTER_BODY.match(text, position)
        if after is None:
            raise CallError("Put exactly one call in each <tool_call> block, and nothing else.")
    except CallError as error:
        close = text.find(_CLOSING, start)
        raise CallError(str(error), close + len(_CLOSING) if close >= 0 else None) from None
    next_block_follows = text.startswith("<tool_call>", after.end())
    return calls, after.end() if after["tag"] or next_block_follows else None


def read_bare_call(reply: str, tools: Sequence[ToolSpec]) -> ToolCall | None:
    """A reply that is one call and nothing else, as sent by servers that drop the tags."""
    try:
        (call,), _ = read_calls(reply, 0)
        return resolve_call(call, tools) if '"arguments"' in reply or "<function=" in reply else None
    except (CallError, ValueError):
        return None


def resolve_call(call: ToolCall, tools: Sequence[ToolSpec], end: int | None = None) -> ToolCall:
    specs = {spec.name: spec for spec in tools}
    name = call.name.strip().removeprefix("functions.")
    spec = specs.get(name) or specs.get(_OTHER_NAMES.get(name.lower(), name.lower()))
    if spec is None:
        offered = f"The tools are: {', '.join(specs)}." if specs else "No tools are available."
        raise CallError(f"There is no tool {name[:60]!r}. {offered}", end)
    properties = spec.parameters.get("properties", {})
    arguments = {key: _typed(value, properties.get(key, {})) for key, value in call.arguments.items()}
    if spec.name == "crop" and "bbox" in properties:
        _rename_qwen_arguments(arguments)
    if not _is_storable(arguments):
        raise CallError(
            f"Arguments must be finite, valid Unicode, and at most {MAX_NESTING} levels deep.", end
        )
    return ToolCall(spec.name, arguments)


def _read_json(text: str, start: int) -> tuple[list[ToolCall], int]:
    opening = _JSON_START.match(text, start)
    try:
        body, position = _DECODER.raw_decode(text, opening.end() if opening else start)
        calls = [_from_json(item) for item in (body if isinstance(body, list) and body else [body])]
    except (ValueError, RecursionError) as error:
        cause = error.msg if isinstance(error, json.JSONDecodeError) else "too large"
        raise CallError(f"The call is not valid JSON ({cause}). Write {CALL_SHAPE}.") from None
    return calls, position


def _from_json(item: object) -> ToolCall:
    if isinstance(item, dict) and isinstance(item.get("function"), dict):
        item = item["function"]
    if not isinstance(item, dict) or not isinstance(item.get("name"), str):
        raise CallError(f"The call names no tool. Write {CALL_SHAPE}.")
    beside_name = {key: value for key, value in item.items() if key != "name"}
    arguments = item.get("arguments", item.get("parameters", beside_name))
    if isinstance(arguments, str):
        arguments = _DECODER.decode(arguments) if arguments.strip() else None
    if arguments is not None and not isinstance(arguments, dict):
        raise CallError(f"The arguments must be a JSON object. Write {CALL_SHAPE}.")
    return ToolCall(item["name"], arguments or {})


def _read_xml(text: str, position: int) -> tuple[list[ToolCall], int]:
    calls = []
    while function := _FUNCTION.match(text, position):
        arguments, position = {}, function.end()
        while parameter := _PARAMETER.match(text, position):
            close = text.find("</parameter>", parameter.end())
            if close < 0:
                raise CallError("A <parameter> was not closed.")
            arguments[parameter[1].strip()] = _XmlText(text[parameter.end() : close].removesuffix("\n"))
            position = close + len("</parameter>")
        closing = _FUNCTION_END.match(text, position)
        if closing is None:
            raise CallError("A <function> must hold only <parameter> blocks, then </function>.")
        calls.append(ToolCall(function[1], arguments))
        position = closing.end()
    return calls, position


def _typed(value: object, schema: Mapping[str, Any]) -> object:
    if not isinstance(value, _XmlText):
        return value
    kinds = [option.get("type") for option in schema.get("anyOf", [schema])]
    if "string" in kinds and not ("null" in kinds and value.strip() == "null"):
        return str(value)
    try:
        return _DECODER.decode(value)
    except (ValueError, RecursionError):
        return str(value)


def _rename_qwen_arguments(arguments: dict[str, Any]) -> None:
    arguments.pop("label", None)
    if "bbox_2d" in arguments:
        arguments.setdefault("bbox", arguments.pop("bbox_2d"))
    if re.fullmatch(r"[0-9]{1,6}", str(arguments.get("img_idx"))):
        arguments.setdefault("image", f"image_{int(arguments.pop('img_idx')) + 1}")


def _is_storable(value: object, depth: int = 0) -> bool:
    """Python's decoder accepts values that no trajectory file could hold."""
    if isinstance(value, dict | list):
        items = [*value, *value.values()] if isinstance(value, dict) else value
        return depth < MAX_NESTING and all(_is_storable(item, depth + 1) for item in items)
    if isinstance(value, str):
        return re.search("[\ud800-\udfff]", value) is None
    return not isinstance(value, float) or math.isfinite(value)
