"""A real HTTP server on a free loopback port, for tests.

with serve(lambda request: Reply({"ok": True})) as server:
    fetch(server.url + "/path", allow_private=True)
assert server.requests[0].path == "/path"
"""

import json
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


@dataclass
class Request:
    method: str
    target: str
    headers: Message
    body: bytes

    @property
    def path(self):
        return urlsplit(self.target).path

    @property
    def query(self):
        return dict(parse_qsl(urlsplit(self.target).query))

    @property
    def json(self):
        return json.loads(self.body)


@dataclass
class Reply:
    body: object = b""
    """Bytes, text, a dict or list to send as JSON, or an iterator of bytes or text to stream in chunks."""
    status: int = 200
    headers: dict = field(default_factory=dict)
    raw: bool = False
    """Send the body alone, with no status line or headers, then hang up."""


@dataclass
class Server:
    url: str
    port: int
    requests: list
    closing: threading.Event
    """Set when the block ends. A handler that should hang waits on it."""


class _Listener(ThreadingHTTPServer):
    request_queue_size = 256


@contextmanager
def serve(handler, tls=None):
    """Answer each `Request` with `handler(request)`: a `Reply`, or just its body. `tls` is an SSLContext.

    If the handler raises, so does the block when it ends.
    """
    requests, failures = [], []

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def handle(self):
            with suppress(OSError):  # clients may hang up at any point
                super().handle()

        def answer(self):
            body = self.rfile.read(length := int(self.headers.get("Content-Length", 0)))
            if len(body) < length:
                raise ConnectionError("the client was killed while it sent its request")
            request = Request(self.command, self.path, self.headers, body)
            requests.append(request)
            try:
                reply = handler(request)
            except Exception as error:
                failures.append(error)
                reply = Reply(repr(error), 500)
            _send(self, reply if isinstance(reply, Reply) else Reply(reply))

        do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = do_CONNECT = answer

        def log_message(self, *_):
            pass

    with _Listener(("127.0.0.1", 0), Handler) as listener:
        if tls:
            listener.socket = tls.wrap_socket(listener.socket, True, do_handshake_on_connect=False)
        port = listener.server_address[1]
        server = Server(f"http{'s' if tls else ''}://127.0.0.1:{port}", port, requests, threading.Event())
        threading.Thread(target=listener.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            listener.shutdown()
    if failures:
        raise failures[0]


def _send(connection, reply):
    body, kind = reply.body, "text/plain; charset=utf-8"
    if isinstance(body, dict | list):
        body, kind = json.dumps(body), "application/json"
    streamed = isinstance(body, Iterator)
    chunks = (part.encode() if isinstance(part, str) else part for part in (body if streamed else [body]))
    if reply.raw:
        connection.close_connection = True
    elif streamed:
        _start(connection, reply, {"content-type": kind, "transfer-encoding": "chunked"})
        chunks = _chunked(chunks)
    else:
        chunks = list(chunks)
        _start(connection, reply, {"content-type": kind, "content-length": len(chunks[0])})
    for chunk in chunks:
        connection.wfile.write(chunk)


def _start(connection, reply, defaults):
    connection.send_response(reply.status)
    for name, value in (defaults | {name.lower(): value for name, value in reply.headers.items()}).items():
        connection.send_header(name, str(value))
    connection.end_headers()


def _chunked(chunks):
    yield from (b"%x\r\n%b\r\n" % (len(chunk), chunk) for chunk in chunks if chunk)
    yield b"0\r\n\r\n"


def keep_offline(monkeypatch):
    """Turn off DNS and proxies, so that code under test can reach 127.0.0.1 only, however broken it is.

    Returns the table of names that do resolve, for the test to add to.
    """
    names = {"127.0.0.1": ["127.0.0.1"], "localhost": ["127.0.0.1"]}
    real_connect = socket.socket.connect

    def look_up(host, port, *_, **__):
        addresses = names.get(host.decode() if isinstance(host, bytes) else host)
        if not addresses:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (address, port or 0)) for address in addresses]

    def connect(self, address):
        assert address[0] == "127.0.0.1", f"tried to connect to {address}"
        real_connect(self, address)

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    monkeypatch.setattr(socket.socket, "connect", connect)
    for variable in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(variable)
    return names


def free_port():
    """For a program that has to bind the port itself."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
