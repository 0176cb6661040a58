"""One trajectory as HTML with no script: thoughts, calls, results, and crop boxes drawn on their images."""

import json
from collections.abc import Callable
from functools import cache

from mmagent.images import Picture, data_url, shrink
from mmagent.realx_bench.report.templating import asset, template
from mmagent.trajectory import Trajectory
from mmagent.types import ToolCall

MAX_TEXT_CHARS = 6000


def thumbnail_url(picture: Picture, longest_side: int = 900) -> str:
    return data_url(shrink(picture.pixels, longest_side), "JPEG", quality=72)


def render_trajectory(trajectory: Trajectory, source: Callable[[Picture], str] = thumbnail_url) -> str:
    """A fragment for a page that includes `trajectory_css()`. `source` gives an image's `src`."""
    crops: dict[str | None, list[Picture]] = {}
    for picture in trajectory.images.values():
        if picture.box:
            crops.setdefault(picture.parent, []).append(picture)
    return template("trajectory.html").render(
        exchanges=(*trajectory.earlier, trajectory),
        images=trajectory.images,
        crops=crops,
        source=cache(source),
        arguments=_arguments,
        limit=MAX_TEXT_CHARS,
    )


def trajectory_css() -> str:
    """It takes its text colour from the page, so it suits light and dark ones."""
    return asset("trajectory.css")


def _arguments(call: ToolCall) -> str:
    if call.name == "python" and isinstance(code := call.arguments.get("code"), str):
        return code
    return json.dumps(call.arguments, ensure_ascii=False)
