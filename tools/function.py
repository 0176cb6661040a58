"""Turn a typed function into a tool."""

import asyncio
import inspect
import json
import typing
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from PIL import Image
from pydantic import ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic_core import to_jsonable_python

from mmagent.errors import InputError, MMAgentError, ToolError
from mmagent.images import Picture
from mmagent.stop import Stopped
from mmagent.tools.base import ToolContext, ToolSession
from mmagent.types import ToolResult, ToolSpec

_IMAGE_TYPES = (Picture, Image.Image, Picture | None, Image.Image | None)


class FunctionTool:
    """The name, docstring and annotations of `function` tell the model how to call it.

    A parameter annotated as a PIL image takes an image id, and one annotated `ToolContext` is filled in.
    The function may return text, anything JSON can hold, PIL images, or a `ToolResult`.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        name: str | None = None,
        description: str | None = None,
        side_effects: bool = True,
        max_calls: int | None = None,
    ) -> None:
        name = name or getattr(function, "__name__", "")
        if not name.isidentifier():
            raise InputError(f"{function!r} cannot be a tool: use a named function with type annotations")
        self._function = function
        self._max_calls = max_calls
        self._parameters = inspect.signature(function).parameters
        try:
            self._hints = typing.get_type_hints(function, include_extras=True)
            self._model = create_model(name, __config__=_STRICT_NAMES, **dict(self._fields(name)))
            schema = _without_titles(self._model.model_json_schema())
        except (NameError, TypeError, PydanticUserError) as error:
            reason = str(error).splitlines()[0]
            raise InputError(f"tool {name}: its parameters must have JSON types ({reason})") from None
        description = description or inspect.getdoc(function) or name.replace("_", " ")
        self.spec = ToolSpec(name, description, schema, side_effects)

    @contextmanager
    def open(self) -> Iterator[ToolSession]:
        calls = 0

        def call(arguments: Mapping[str, Any], context: ToolContext) -> ToolResult:
            nonlocal calls
            if self._max_calls is not None and calls >= self._max_calls:
                raise ToolError(f"{self.spec.name} has used all {calls} of its calls. Answer without it.")
            values = self._validate(arguments, context)
            calls += 1
            return _as_result(self._run(values), context)

        yield call

    def _fields(self, tool: str) -> Iterator[tuple[str, Any]]:
        for name, parameter in self._parameters.items():
            if name not in self._hints or parameter.kind not in _NAMED:
                raise InputError(f"tool {tool}: {name!r} must be a named parameter with a type annotation")
            hint, required = self._hints[name], parameter.default is parameter.empty
            # Fields go by alias, so that a parameter may be called `json`, `copy` or `schema`.
            if hint in _IMAGE_TYPES:
                described = Field(... if required else None, alias=name, description="An image id")
                yield f"arg_{name}", (str if required else str | None, described)
            elif hint is not ToolContext:
                yield f"arg_{name}", (hint, Field(... if required else parameter.default, alias=name))

    def _validate(self, arguments: Mapping[str, Any], context: ToolContext) -> dict[str, Any]:
        try:
            parsed = self._model.model_validate(arguments)
        except ValidationError as error:
            faults = "; ".join(f"{fault['loc'][0]}: {fault['msg']}" for fault in error.errors()[:3])
            valid = ", ".join(self.spec.parameters["properties"]) or "no arguments"
            raise ToolError(f"Bad arguments ({faults:.300}). {self.spec.name} takes {valid}.") from None
        values: dict[str, Any] = {}
        for name in self._parameters:
            hint = self._hints[name]
            value: Any = context if hint is ToolContext else getattr(parsed, f"arg_{name}")
            if hint in _IMAGE_TYPES and value is not None:
                value = context.images.find(value)
                if hint not in (Picture, Picture | None):
                    value = value.pixels.copy()
            values[name] = value
        return values

    def _run(self, values: Mapping[str, Any]) -> object:
        try:
            returned = self._function(**values)
            return asyncio.run(returned) if inspect.iscoroutine(returned) else returned
        except (MMAgentError, Stopped):
            raise
        except Exception as error:  # usually the model's argument, such as a key that does not exist
            raise ToolError(f"{self.spec.name} raised {type(error).__name__}: {error}") from error


_NAMED = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
_STRICT_NAMES = ConfigDict(extra="forbid", coerce_numbers_to_str=True)


def _as_result(returned: object, context: ToolContext) -> ToolResult:
    if isinstance(returned, ToolResult):
        return returned
    items = list(returned) if isinstance(returned, list | tuple) else [returned]
    images = tuple(context.images.add(item).id for item in items if isinstance(item, Image.Image))
    rest = [item for item in items if not isinstance(item, Image.Image)] if images else [returned]
    return ToolResult("\n".join(map(_as_text, rest)), images)


def _as_text(value: object) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(to_jsonable_python(value, fallback=str), ensure_ascii=False)


def _without_titles(schema: dict[str, Any]) -> dict[str, Any]:
    """Pydantic's titles only repeat the names, and every prompt would pay for them."""
    for part in (schema, *schema["properties"].values()):
        part.pop("title", None)
    schema.pop("additionalProperties", None)
    return schema
