"""Replies in each provider's documented format, and shorthand for calling a tool."""

import numpy as np
from PIL import Image

from mmagent.settings import Settings
from mmagent.tools.base import ToolContext
from mmagent.tools.search import image_search_tool, text_search_tool

KEY = "key-0123456789abcdef"
LINK = "https://museum.test/vase"
KEY_VARIABLES = {
    "serper": "SERPER_API_KEY",
    "brave": "BRAVE_API_KEY",
    "serpapi": "SERPAPI_API_KEY",
    "vision": "GOOGLE_VISION_API_KEY",
}
FOUND = {
    "searxng": {"results": [{"title": "Vase", "url": LINK, "content": "Blue & white"}]},
    "serper": {"organic": [{"title": "Vase", "link": LINK, "snippet": "Blue & white"}]},
    "brave": {"web": {"results": [{"title": "Vase", "url": LINK, "description": "<b>Blue</b> &amp; white"}]}},
    "serpapi": {"image_id": "upload-1", "visual_matches": [{"title": "Vase", "link": LINK}]},
    "vision": {
        "responses": [
            {"webDetection": {"pagesWithMatchingImages": [{"pageTitle": "<b>Vase</b>", "url": LINK}]}}
        ]
    },
}
EMPTY = {
    "searxng": {"results": [], "unresponsive_engines": []},
    "serper": {"organic": [], "credits": 1},
    "brave": {"type": "search"},
    "serpapi": {
        "image_id": "upload-1",
        "search_metadata": {"status": "Success"},
        "error": "Google Lens hasn't returned any results for this query.",
    },
    "vision": {"responses": [{}]},
}


def noise(width=64, height=48, seed=0):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (height, width, 3), dtype=np.uint8))


def episode(*images, **fields):
    context = ToolContext(**fields)
    for image in images:
        context.images.add(image)
    return context


def call(tool, context=None, **arguments):
    with tool.open() as session:
        return session(arguments, context or episode(noise()))


def ask(tool):
    """One call of either search tool."""
    return call(tool, query="blue vase") if tool.spec.name == "search" else call(tool)


def in_turn(*replies):
    """A handler that gives each reply once, and then repeats the last."""
    pending = list(replies)
    return lambda _: pending.pop(0) if len(pending) > 1 else pending[0]


def make_tool(provider, url, cache, **options):
    options = {"cache": cache, "search_rate": 1e6} | options
    if provider in ("serpapi", "vision"):
        return image_search_tool(Settings(image_search=provider, image_search_url=url, **options))
    return text_search_tool(Settings(search=provider, search_url=url, **options))
