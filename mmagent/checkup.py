"""Try each part that an agent with these settings would use."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Literal

from mmagent.agent import Agent
from mmagent.backends.choose import choose_model
from mmagent.errors import MMAgentError, UnavailableError, require_extra
from mmagent.files import check_writable
from mmagent.settings import TOOL_NAMES, Settings
from mmagent.tools.base import ToolContext
from mmagent.tools.builtin import make_tool
from mmagent.tools.python import PythonTool
from mmagent.tools.search import describe_providers
from mmagent.tools.toolbox import Toolbox
from mmagent.types import ToolCall

_PHOTO = files("mmagent.examples") / "cat.jpg"
_TRIALS: dict[str, dict[str, object]] = {
    "crop": {"bbox": [0, 0, 100, 100]},
    "python": {"code": "plt.imshow(image_1); plt.show()"},
    "search": {"query": "domestic cat"},
    "image_search": {},
    "visit": {"url": "https://example.com"},
}


@dataclass(frozen=True)
class Finding:
    status: Literal["ok", "off", "FAIL"]
    subject: str
    detail: str


def check_everything(settings: Settings, live: bool = False) -> Iterator[Finding]:
    if settings.base_url:
        yield _check("key", partial(_key, settings))
        yield _check("endpoint", partial(_model, settings, run=True))
    else:
        yield (device := _check("device", partial(_device, settings)))
        if device.status == "ok":
            yield _check("model", partial(_model, settings, run=live))
    for name in TOOL_NAMES if settings.tools is None else settings.tools:
        yield _check(name, partial(_tool, name, settings, live), optional=settings.tools is None)
    yield _check("cache", partial(_cache, settings.cache_folder))


def _check(subject: str, attempt: Callable[[], str], optional: bool = False) -> Finding:
    try:
        return Finding("ok", subject, attempt())
    except MMAgentError as error:
        return Finding(
            "off" if optional and isinstance(error, UnavailableError) else "FAIL", subject, str(error)
        )


def _key(settings: Settings) -> str:
    if settings.api_key or os.environ.get("OPENAI_API_KEY"):
        return "set"
    return "none; if the endpoint needs one, set MMAGENT_API_KEY"


def _device(settings: Settings) -> str:
    require_extra("local", "Without --base-url, the model", "torch", "transformers")
    from mmagent.backends.local import hardware

    device = hardware.choose_device(settings.device)
    dtype = str(hardware.choose_dtype(settings.dtype, device)).removeprefix("torch.")
    free = hardware.free_gibibytes(device)
    return f"{device}, {dtype}" + (f", {free:.0f} GiB free" if free else "")


def _model(settings: Settings, run: bool) -> str:
    choice = choose_model(settings)
    profile = choice.profile(settings)
    name = choice.fingerprint["name"]
    found = f"{name}, {profile.name} profile, {profile.coords} boxes"
    if not run:
        return f"{found} (--live loads and runs it)"
    with Agent(choice.load(), [], profile, replace(settings, max_turns=1, max_seconds=120)) as agent:
        trajectory = agent.ask("What animal is this?", [_PHOTO.read_bytes()])
    if trajectory.answer is None:
        raise MMAgentError(f"{name}: {trajectory.error or f'no answer ({trajectory.stop_reason})'}")
    return f"{found}; shown a cat, it said {trajectory.answer[:60]!r}"


def _tool(name: str, settings: Settings, live: bool) -> str:
    with tempfile.TemporaryDirectory() as empty_cache:
        tool = make_tool(name, replace(settings, cache=Path(empty_cache), replay=False))
        provider = (
            describe_providers(settings).get(name, "web pages") if name not in ("crop", "python") else ""
        )
        if provider and not live:
            return f"{provider} (not called; --live tries it)"
        context = ToolContext()
        context.images.add(_PHOTO.read_bytes())
        with closing(Toolbox([tool])) as toolbox:
            result = toolbox.call(ToolCall(name, _TRIALS[name]), context)
    if isinstance(tool, PythonTool):
        provider = tool.confinement
        tool.close()
    if result.error or result.outage:
        raise MMAgentError(" ".join(f"{result.text} {result.stderr}".split()))
    return f"works ({provider})" if provider else "works"


def _cache(folder: Path) -> str:
    check_writable(folder, "--cache")
    return str(folder)
