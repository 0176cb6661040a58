"""Serving the page: from a folder of its own, with nothing taken from another host."""

import ipaddress
import os
import socket
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import gradio as gr
from starlette.datastructures import URL, MutableHeaders
from starlette.middleware import Middleware
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mmagent.agent import Agent
from mmagent.demo.examples import Examples
from mmagent.demo.page import Page
from mmagent.demo.views import asset
from mmagent.demo.visitors import MAX_VISITORS, Visitors
from mmagent.errors import InputError
from mmagent.realx_bench.report.trajectory import trajectory_css

MAX_UPLOAD_BYTES = 100 << 20
SWEEP_SECONDS = 30.0

_POLICY = "default-src 'self' data: blob: 'unsafe-inline' 'unsafe-eval'; frame-ancestors 'self'"


@contextmanager
def running(
    agent: Agent,
    examples: Examples,
    kept: Path,
    host: str = "127.0.0.1",
    port: int | None = None,
    login: tuple[str, str] | None = None,
) -> Iterator[str]:
    """The page's address. Leaving the block stops every episode and deletes every upload."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="mmagent-demo-"))).resolve()
        # Gradio serves the first two folders, and whatever the third variable names.
        served = {"GRADIO_TEMP_DIR": str(folder), "GRADIO_EXAMPLES_CACHE": str(folder)}
        off = {"GRADIO_ALLOWED_PATHS": "", "GRADIO_VIBE_MODE": "", "GRADIO_ANALYTICS_ENABLED": "False"}
        stack.enter_context(_environment(served | off))
        page = Page(agent, examples, folder, kept)
        stack.callback(page.blocks.close, verbose=False)
        stack.enter_context(_swept(page.visitors))
        _, url, _ = page.blocks.launch(
            server_name=f"[{host}]" if ":" in host else host,
            server_port=port,
            auth=login,
            app_kwargs={"middleware": [Middleware(_Guard, local_only=is_loopback(host) and not login)]},
            max_file_size=MAX_UPLOAD_BYTES,
            max_threads=3 * MAX_VISITORS,  # each watcher holds one, and Stop must still find one
            theme=_theme(),
            head=f"<style>{trajectory_css()}{_text('page.css')}</style><script>{_text('page.js')}</script>",
            favicon_path=asset("icon.svg"),
            footer_links=[],
            share=False,
            ssr_mode=False,
            num_workers=0,
            mcp_server=False,
            run_history=False,
            enable_monitoring=False,
            prevent_thread_lock=True,
            quiet=True,
        )
        yield url


def check_address(host: str, port: int | None) -> None:
    """Fail now, and not once the model has loaded."""
    try:
        socket.create_server(
            (host, port or 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        ).close()
    except (OSError, TypeError) as error:
        address = f"{host}:{port}" if port else host
        raise InputError(f"cannot listen on {address} ({error}). Choose another --host or --port.") from None


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


class _Guard:
    """Closes what Gradio leaves open, and has the browser refuse anything from another host."""

    def __init__(self, app: ASGIApp, local_only: bool) -> None:
        self._app, self._local_only = app, local_only

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_policy(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message)["Content-Security-Policy"] = _POLICY
            await send(message)

        refusal = self._refusal(scope) if scope["type"] == "http" else None
        await (PlainTextResponse(refusal, 403) if refusal else self._app)(scope, receive, send_with_policy)

    def _refusal(self, scope: Scope) -> str | None:
        # A web site can point its own name at 127.0.0.1, and so reach a server that has no login.
        if self._local_only and not is_loopback(URL(scope=scope).hostname or ""):
            return "This demo answers as localhost only. To reach it by another name, start it with --login."
        if "://" in scope["path"]:  # Gradio's file route would fetch that address
            return "This demo serves only its own files."
        return None


def _theme() -> gr.themes.Base:
    """Its fonts come with Gradio, whose semibold file lacks most letters."""
    return gr.themes.Base(
        primary_hue="indigo",
        neutral_hue="slate",
        font=[gr.themes.LocalFont("IBM Plex Sans", [400, 700]), "system-ui", "sans-serif"],
        font_mono=[gr.themes.LocalFont("IBM Plex Mono", [400]), "ui-monospace", "monospace"],
    ).set(
        body_background_fill="#f6f7fb",
        body_background_fill_dark="#0d0f16",
        body_text_color="#171b28",
        body_text_color_dark="#e8eaf2",
        block_background_fill_dark="#161924",
    )


def _text(name: str) -> str:
    return asset(name).read_text("utf-8")


@contextmanager
def _environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            del os.environ[name]
        os.environ.update(before)


@contextmanager
def _swept(visitors: Visitors) -> Iterator[None]:
    closing = threading.Event()

    def sweep() -> None:
        while not closing.wait(SWEEP_SECONDS):
            visitors.sweep()

    threading.Thread(target=sweep, daemon=True).start()
    try:
        yield
    finally:
        closing.set()
        visitors.sweep(everyone=True)
