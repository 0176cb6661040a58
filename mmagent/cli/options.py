"""Give a command the agent options, so that they are the same wherever an agent runs."""

import functools
import inspect
import typing
from collections.abc import Callable
from dataclasses import Field, fields
from pathlib import Path
from typing import Annotated, Any

import typer

from mmagent.settings import MODEL, Settings

_METAVARS = {int: "N", float: "NUMBER", Path: "PATH"}


def with_agent_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace the command's `settings` parameter with one flag for each setting, and `--config`.

    A command that has defaults of its own takes `flags` instead: the arguments for `Settings.resolve`.
    """
    own = inspect.signature(command).parameters
    options = [option for option in fields(Settings) if option.metadata]
    config = typer.Option(help="A YAML, JSON or TOML file of these options.", rich_help_panel=MODEL)

    @functools.wraps(command)
    def wrapper(**arguments: Any) -> None:
        given = {option.name: arguments.pop(option.name) for option in options}
        flags = {"config": arguments.pop("config"), **given}
        if "flags" in own:
            command(flags={name: value for name, value in flags.items() if value is not None}, **arguments)
        else:
            command(settings=Settings.resolve(**flags), **arguments)

    parameters = [
        *(parameter for name, parameter in own.items() if name not in ("settings", "flags")),
        _keyword("config", Annotated[Path | None, config]),
        *map(_flag, options),
    ]
    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper


def _flag(option: "Field[Any]") -> inspect.Parameter:
    """Values pass through as text: `Settings` checks them, as it does those from files and variables."""
    kind = (typing.get_args(option.type) or (option.type,))[0]
    choices = "|".join(typing.get_args(kind)) if typing.get_origin(kind) is typing.Literal else None
    has_default = option.default is not None and kind is not bool
    default = f"{option.default:g}" if isinstance(option.default, float) else option.default
    info = typer.Option(
        "--" + option.name.replace("_", "-"),
        help=option.metadata["help"] + (f" Default: {default}." if has_default else ""),
        metavar=None if kind is bool else choices or _METAVARS.get(kind, "TEXT"),
        rich_help_panel=option.metadata["group"],
        show_default=False,
    )
    return _keyword(
        option.name, Annotated[bool | None, info] if kind is bool else Annotated[str | None, info]
    )


def _keyword(name: str, annotation: object) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
