"""The main text of a web page, text file or PDF, and the parts of it that bear on a question."""

import base64
import codecs
import math
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from mmagent.errors import ToolError
from mmagent.files import sniff_encoding
from mmagent.workers import WorkerFailed, Workers

MAX_BYTES = 100 << 20
MAX_SECONDS = 60.0
MAX_TEXT_CHARS = 5_000_000
MAX_TITLE_CHARS = 200
PASSAGE_CHARS = 500
GAP = "[...]"

_UNLABELLED = ("", "application/octet-stream", "binary/octet-stream")
_TEXT_TYPE = re.compile(r"text/.+|application/(.+\+)?(json|xml|yaml|x-ndjson)")
_HTML_START = re.compile(r"\s*(<\?xml[^>]*>\s*)?<(!doctype html|html|head|body|!--)", re.IGNORECASE)
_CHARSET = re.compile(r"""(?:charset|encoding)\s*=\s*["']?([\w-]{1,30})""", re.IGNORECASE)
# Browsers read these labels as their supersets, and pages rely on it.
_SUPERSETS = {"ascii": "cp1252", "iso8859-1": "cp1252", "gb2312": "gb18030", "shift_jis": "cp932"}
_CONTROLS = re.compile("[\x00-\x08\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufeff]")
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_TERM = re.compile(f"([{_UNSPACED}]+)|([^\\W_{_UNSPACED}]+)")
_ACCENTS = re.compile("[\u0300-\u036f]")
_BREAKS = (("\n",), (". ", "? ", "! ", "。"), (" ",))

_workers = Workers(Path(__file__).with_name("extract_worker.py"), min(4, os.cpu_count() or 1))


@dataclass(frozen=True)
class Page:
    title: str
    text: str


def extract(content: bytes, content_type: str, url: str = "") -> Page:
    """Read HTML, plain text or PDF, or raise `ToolError`. An untitled page is named after its `url`."""
    try:
        title, text = _read(content, content_type)
    except ToolError as error:
        raise ToolError(f"Cannot read {url[:200] or 'the document'}: {error}.") from None
    file_name = unquote(url.partition("?")[0].rstrip("/").rpartition("/")[2])
    lines = "\n".join(line.rstrip() for line in _CONTROLS.sub("", text[:MAX_TEXT_CHARS]).splitlines())
    title = one_line(title, MAX_TITLE_CHARS) or one_line(file_name, MAX_TITLE_CHARS)
    return Page(title, re.sub(r"\n{3,}", "\n\n", lines).strip())


def one_line(text: str, max_chars: int) -> str:
    """Untrusted text with no line breaks or control codes."""
    line = " ".join(_CONTROLS.sub("", text).split())
    return line if len(line) <= max_chars else line[: max_chars - 1] + "…"


def relevant_parts(text: str, question: str, max_chars: int) -> str:
    """At most `max_chars` of `text`: the passages that best match `question`, in order, with gaps marked."""
    if len(text) <= max_chars:
        return text
    overhead = len(GAP) + 2
    room = max_chars - overhead
    if room <= 2 * overhead:
        return text[:max_chars]
    passages = list(_passages(text, min(PASSAGE_CHARS, room - overhead)))
    scores = _scores(passages, question)
    best = max(range(len(passages)), key=scores.__getitem__)
    # An answer often sits beside the words that match, and the opening says what the page is.
    padded = [0.0, *scores, 0.0]
    worth = [score + 0.3 * max(padded[i], padded[i + 2]) for i, score in enumerate(scores)]
    chosen: set[int] = set()
    for i in sorted(range(len(passages)), key=lambda i: (i != best, i != 0, -worth[i])):
        cost = len(passages[i]) + (0 if i == 0 or i - 1 in chosen else overhead)
        if cost > room:
            break
        chosen.add(i)
        room -= cost
    runs = [""] if 0 in chosen else [GAP, ""]
    for i in sorted(chosen):
        runs[-1] += passages[i]
        if i + 1 not in chosen and i + 1 < len(passages):
            runs += [GAP, ""]
    return "\n".join(run.strip() for run in runs if run.strip())


def _read(content: bytes, content_type: str) -> tuple[str, str]:
    if len(content) > MAX_BYTES:
        raise ToolError(f"it is larger than the limit of {MAX_BYTES >> 20} MiB")
    media_type = content_type.partition(";")[0].strip().lower()
    if media_type == "application/pdf" or content.lstrip().startswith(b"%PDF-"):
        return _parse("PDF", base64.b64encode(content).decode())
    if media_type not in _UNLABELLED and not _TEXT_TYPE.fullmatch(media_type):
        raise ToolError(f"it is {one_line(media_type, 60)}, not HTML, plain text or PDF")
    text = _decode(content, content_type)
    if text.count("\0", 0, 4096) > 1:
        raise ToolError("it is binary data, not HTML, plain text or PDF")
    if "html" in media_type or (media_type in _UNLABELLED and _HTML_START.match(text[:1024])):
        return _parse("HTML", text)
    return "", text


def _decode(content: bytes, content_type: str) -> str:
    """Valid Unicode wins over a label, since labels are often wrong and other bytes are rarely valid."""
    encoding = sniff_encoding(content)
    if encoding == "cp1252" or (b"\x1b$B" in content and content.isascii()):  # ISO-2022-JP is valid ASCII
        markup = content[:4096].decode("latin-1") if content.lstrip().startswith(b"<") else ""
        for label in _CHARSET.findall(f"{content_type} {markup}"):
            with suppress(LookupError, ValueError):
                name = codecs.lookup(label).name
                if name not in ("punycode", "idna"):  # no page uses them, and they take quadratic time
                    return content.decode(_SUPERSETS.get(name, name), "replace")
    return content.decode(encoding, "replace")


def _passages(text: str, size: int) -> Iterator[str]:
    """Pieces that join to give `text`, cut at a line, sentence or word where possible."""
    start = 0
    while len(text) - start > size:
        cuts = (max(text.rfind(mark, start + size // 3, start + size) for mark in marks) for marks in _BREAKS)
        end = next((cut + 1 for cut in cuts if cut > 0), start + size)
        yield text[start:end]
        start = end
    yield text[start:]


def _terms(text: str) -> Iterator[str]:
    """Word stems without accents, and character pairs for scripts that have no spaces."""
    plain = unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", text.casefold())))
    for run, word in _TERM.findall(plain):
        if word:
            yield word.removesuffix("s")[:6] if word.isalpha() else word
        else:
            yield from (run[i : i + 2] for i in range(max(1, len(run) - 1)))


def _scores(passages: list[str], question: str) -> list[float]:
    """BM25, without its length term: the passages are about equally long."""
    wanted = set(_terms(question))
    counts = [Counter(term for term in _terms(passage) if term in wanted) for passage in passages]
    spread = Counter(term for count in counts for term in count)
    rarity = {term: math.log(1 + (len(passages) - n + 0.5) / (n + 0.5)) for term, n in spread.items()}
    return [sum(rarity[term] * n / (n + 1.2) for term, n in count.items()) for count in counts]


def _parse(kind: str, text: str) -> tuple[str, str]:
    try:
        reply = _workers.ask([kind, text, MAX_TEXT_CHARS, MAX_SECONDS], MAX_SECONDS)
    except WorkerFailed:
        raise ToolError(f"the {kind} parser crashed or ran past its {MAX_SECONDS:g} s") from None
    if "problem" in reply:
        raise ToolError(one_line(reply["problem"], 200))
    return reply["title"], reply["text"]
