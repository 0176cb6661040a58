"""The process that parses HTML and PDF for `extract`, so that a hostile file can only take itself down.

A request is a JSON line, `[kind, size, seconds]`, then the content. The reply is one JSON line.
"""

import faulthandler
import io
import json
import logging
import re
import signal
import sys
from contextlib import suppress

MAX_MEMORY_BYTES = 4 << 30
MAX_TEXT_CHARS = 5_000_000

# Browsers read on past these; lxml stops, or refuses the text.
_TRIPS_LXML = re.compile(
    r"</(?:body|html)\s*>|<html\b[^<>]*/>|[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]", re.I
)


def read_html(content: bytes) -> dict[str, str]:
    import lxml.etree
    import lxml.html
    import trafilatura

    # Unclosed tags on old pages nest past the usual limit of 256, which would silently drop the rest.
    parser = lxml.html.HTMLParser(encoding="utf-8", huge_tree=True, remove_comments=True, remove_pis=True)
    markup = _TRIPS_LXML.sub("", content.decode()).strip()
    tree = lxml.etree.fromstring(markup.encode(), parser) if markup else None
    if tree is None:
        return {"title": "", "text": ""}
    title = tree.findtext(".//title") or tree.xpath("string(.//h1)")
    text = trafilatura.extract(tree, include_comments=False, favor_recall=True) or trafilatura.html2txt(tree)
    return {"title": str(title), "text": text[:MAX_TEXT_CHARS]}


def read_pdf(content: bytes) -> dict[str, str]:
    import pypdf

    reader = pypdf.PdfReader(io.BytesIO(content))
    if reader.is_encrypted and not reader.decrypt(""):
        return {"problem": "the PDF needs a password"}
    pages, size = [], 0
    for page in reader.pages:
        pages.append(page.extract_text())
        size += len(pages[-1])
        if size > MAX_TEXT_CHARS:
            break
    if not any(page.strip() for page in pages):
        return {"problem": "the PDF holds no text; it may be a scan"}
    title = reader.metadata.title if reader.metadata else ""
    return {"title": str(title or ""), "text": "\n\n".join(pages)[:MAX_TEXT_CHARS]}


def main() -> None:
    logging.disable()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # or Ctrl-C would look like a bad file
    with suppress(ImportError, ValueError, OSError):  # not every system has this limit
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    for header in sys.stdin.buffer:
        kind, size, seconds = json.loads(header)
        content = sys.stdin.buffer.read(size)
        # This watchdog fires even inside C code, and even if the parent has died.
        faulthandler.dump_traceback_later(seconds, exit=True)
        try:
            reply = read_pdf(content) if kind == "PDF" else read_html(content)
        except Exception as error:  # parsers fail in every way on damaged files
            reply = {"problem": f"the {kind} is damaged ({str(error)[:100] or type(error).__name__})"}
        faulthandler.cancel_dump_traceback_later()
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    main()
