"""The process that parses HTML and PDF for `extract`, so that a hostile file can only take itself down.

A request is `[kind, content, max_chars, seconds]`, with a PDF in base64.
"""

import base64
import faulthandler
import io
import json
import logging
import re
import sys
from contextlib import suppress

import lxml.etree
import lxml.html
import pypdf
import trafilatura

MAX_MEMORY_BYTES = 4 << 30

# Browsers read on past these; lxml stops, or refuses the text.
_TRIPS_LXML = re.compile(
    r"</(?:body|html)\s*>|<html\b[^<>]*/>|[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]", re.I
)


def read_html(content: str, max_chars: int) -> dict[str, str]:
    # Unclosed tags on old pages nest past the usual limit of 256, which would silently drop the rest.
    parser = lxml.html.HTMLParser(encoding="utf-8", huge_tree=True, remove_comments=True, remove_pis=True)
    markup = _TRIPS_LXML.sub("", content).strip()
    tree = lxml.etree.fromstring(markup.encode(errors="replace"), parser) if markup else None
    if tree is None:
        return {"title": "", "text": ""}
    title = tree.findtext(".//title") or tree.xpath("string(.//h1)")
    text = trafilatura.extract(tree, include_comments=False, favor_recall=True) or trafilatura.html2txt(tree)
    return {"title": str(title), "text": text[:max_chars]}


def read_pdf(content: str, max_chars: int) -> dict[str, str]:
    reader = pypdf.PdfReader(io.BytesIO(base64.b64decode(content)))
    if reader.is_encrypted and not reader.decrypt(""):
        return {"problem": "the PDF needs a password"}
    pages, size = [], 0
    for page in reader.pages:
        pages.append(page.extract_text())
        size += len(pages[-1])
        if size > max_chars:
            break
    if not any(page.strip() for page in pages):
        return {"problem": "the PDF holds no text; it may be a scan"}
    title = reader.metadata.title if reader.metadata else ""
    return {"title": str(title or ""), "text": "\n\n".join(pages)[:max_chars]}


def main() -> None:
    logging.disable()
    with suppress(ImportError, ValueError, OSError):  # not every system has this limit
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    print("ready", flush=True)
    for line in sys.stdin:
        kind, content, max_chars, seconds = json.loads(line)
        # This watchdog fires even inside C code, and even if the parent has died.
        faulthandler.dump_traceback_later(seconds, exit=True)
        try:
            reply = (read_pdf if kind == "PDF" else read_html)(content, max_chars)
        except Exception as error:  # parsers fail in every way on damaged files
            reply = {"problem": f"the {kind} is damaged ({str(error)[:100] or type(error).__name__})"}
        faulthandler.cancel_dump_traceback_later()
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    main()
