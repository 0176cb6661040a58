"""Writing files atomically, and reading text however it was saved."""

import codecs
import json
import os
import re
import shutil
import tempfile
import uuid
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from mmagent.errors import InputError

MAX_CONFIG_BYTES = 1 << 20
MAX_CONFIG_VALUES = 100_000

_YAML_ADVICE = "; indent with plain spaces, and put 'single quotes' around a value with a colon, * or \\"
_UNWRITABLE = re.compile("[\x00\ud800-\udfff]")
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def clean(text: str) -> str:
    """Replace NULs and lone surrogates, which tokenizers and JSON writers refuse."""
    return _UNWRITABLE.sub("\ufffd", text)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Where to write a file or folder that then becomes `path` at once, so a kill leaves no half of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield partial
        partial.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(partial)):
            error.filename = str(path)
        raise
    finally:
        _remove(partial)


def remove_partials(folder: Path, name: str = "*") -> None:
    """Remove what kills left of `replacing` in `folder`. Only for the sole writer of the files `name`."""
    for partial in folder.glob(f".{name}.{'[0-9a-f]' * 8}.partial"):
        _remove(partial)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


def write_atomically(path: Path, content: str | bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content.encode(errors="replace") if isinstance(content, str) else content)


def check_writable(folder: Path, option: str) -> None:
    """Make `folder`, so that a bad choice shows before the work and not after it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(
            f"{folder}: cannot write there ({error.strerror}). Choose another {option}."
        ) from None


def write_json(path: Path, value: object) -> None:
    write_atomically(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def sniff_encoding(start: bytes) -> str:
    """The encoding of text that begins with `start`: UTF-8, -16 or -32, or else Windows-1252."""
    for mark, encoding in _BYTE_ORDER_MARKS:
        if start.startswith(mark):
            return encoding
    even, odd = start[0:400:2], start[1:400:2]
    if odd.count(0) * 2 > len(odd) and 0 not in even:
        return "utf-16-le"
    if even.count(0) * 2 > len(even) and 0 not in odd:
        return "utf-16-be"
    try:
        codecs.getincrementaldecoder("utf-8")().decode(start)
    except UnicodeDecodeError:
        return "cp1252"
    return "utf-8"


def read_bytes(path: Path, max_bytes: int) -> bytes:
    try:
        with path.open("rb") as file:
            too_large = os.fstat(file.fileno()).st_size > max_bytes
            content = b"" if too_large else file.read(max_bytes + 1)
    except FileNotFoundError:
        raise InputError(f"{path}: no such file") from None
    except IsADirectoryError:
        raise InputError(f"{path}: this is a folder, not a file") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except ValueError as error:
        raise InputError(f"{str(path)!r}: not a valid path ({error})") from None
    if too_large or len(content) > max_bytes:
        raise InputError(f"{path}: larger than the limit of {max_bytes / (1 << 20):g} MiB")
    return content


def read_text(path: Path, max_bytes: int = MAX_CONFIG_BYTES) -> str:
    """A whole text file with Unix line ends."""
    content = read_bytes(path, max_bytes)
    try:
        text = content.decode(sniff_encoding(content))
    except UnicodeDecodeError:
        raise InputError(f"{path}: not text in UTF-8, UTF-16 or Windows-1252") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_config(path: Path) -> dict[str, Any]:
    """The keys of a YAML, JSON or TOML file, as `lower_snake_case`."""
    text = read_text(path)
    try:
        loaded = _parse_config(text, path.suffix.lower())
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        advice = _YAML_ADVICE * isinstance(error, yaml.scanner.ScannerError)
        raise InputError(f"{path}{line}: {error.problem}{advice}") from None
    except (ValueError, yaml.YAMLError) as error:
        raise InputError(f"{path}: {' '.join(str(error).split())}") from None
    except RecursionError:
        raise InputError(f"{path}: nested too deeply") from None
    if loaded is None:
        return {}
    if not isinstance(loaded, Mapping):
        raise InputError(f"{path}: expected lines of `name: value`")
    _refuse_expansion(loaded, path)
    return {str(key).strip().lower().replace("-", "_").replace(" ", "_"): loaded[key] for key in loaded}


def _parse_config(text: str, suffix: str) -> object:
    if suffix == ".toml":
        import tomllib

        return tomllib.loads(text)
    if suffix == ".json":
        return json.loads(text, object_pairs_hook=unique_keys)
    return yaml.load(text, _CarefulLoader)


def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """For `json.loads`, which would keep the last of two equal keys without a word."""
    if len(values := dict(pairs)) < len(pairs):
        raise ValueError(f"the key {Counter(key for key, _ in pairs).most_common(1)[0][0]!r:.60} is repeated")
    return values


class _CarefulLoader(yaml.SafeLoader):
    """PyYAML would drop the first of two equal keys, and read 0123 as 83 and 12:30 as 750."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node, seen = super().compose_mapping_node(anchor), set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in seen:
                raise yaml.MarkedYAMLError(
                    None, None, f"the key {key.value!r:.60} is repeated", key.start_mark
                )
            seen.add(key.value)
        return node

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        if kind is yaml.ScalarNode and re.fullmatch(r"[-+]?(0\d+|\d+(:\d+)+(\.\d*)?)", value):
            return self.DEFAULT_SCALAR_TAG
        return super().resolve(kind, value, implicit)  # type: ignore[no-untyped-call]


def _refuse_expansion(loaded: object, path: Path) -> None:
    """YAML aliases let a small file stand for a huge or endless value."""
    pending = [loaded]
    for _ in range(MAX_CONFIG_VALUES):
        if not pending:
            return
        value = pending.pop()
        if isinstance(value, Mapping | list):
            pending.extend(value.values() if isinstance(value, Mapping) else value)
        if len(pending) > MAX_CONFIG_VALUES:
            break
    raise InputError(f"{path}: holds more than {MAX_CONFIG_VALUES:,} values")
