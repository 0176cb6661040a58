"""The three public data sets, read as scans and photos with their labelled text."""

import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from mmagent.errors import InputError
from mmagent.tools.ocr import TextLine, join_rows
from mmagent.training.data.label_folder import LabelFolder
from mmagent.training.data.label_formats import read_icdar
from mmagent.utils.config import read_config
from mmagent.utils.files import read_text


@dataclass(frozen=True)
class SourceImage:
    image: Path
    lines: Sequence[TextLine] = ()
    fields: Mapping[str, str] = field(default_factory=dict)


def receipts(root: Path, split: str) -> list[SourceImage]:
    """Read SROIE. `lines` are whole rows, and `fields` has the company, date, address and total."""
    folder, found = root / "sroie" / split, []
    for image, lines in _read_text_boxes(folder):
        fields = read_config(key := folder / "key" / f"{image.stem}.json")
        if name := next((name for name, value in fields.items() if not isinstance(value, str)), None):
            raise InputError(f"{key}: `{name}` must be text in quotes, as the receipt prints it")
        fields["total"] = re.sub(r"^[^\d-]+", "", fields.get("total", ""))  # some have their currency
        boxes = (line.box for line in lines)
        corners = [[(x1, y1), (x2, y1), (x2, y2), (x1, y2)] for x1, y1, x2, y2 in boxes]
        rows = join_rows([line.text for line in lines], np.array(corners, float))
        found.append(SourceImage(image, rows, fields))
    return found


def row_of(name: str, rows: Sequence[TextLine]) -> TextLine:
    """Return the row of a receipt's field, among the `rows` that hold its value."""
    return max(rows, key=_looks_like_the_total) if name == "total" else rows[0]


def _looks_like_the_total(row: TextLine) -> tuple[bool, ...]:
    """Rank a row that holds the total's value, which is often an item's price and the cash paid too."""
    text = row.text.lower()
    return (
        bool(re.search("total|due|pay|amount|amt|net", text)),
        len(re.findall(r"\d\.\d\d", text)) == 1,
        not re.search("sub|excl|paid|tender|payment|cash", text),
        bool(re.search("round|grand|net|due|payable|final", text)),
    )


def streets(root: Path, split: str) -> list[SourceImage]:
    """Read ICDAR 2015. `lines` are the legible words."""
    return [
        SourceImage(image, [word for word in words if re.fullmatch(r"[^\W_]{3,}", word.text)])
        for image, words in _read_text_boxes(root / "icdar2015" / f"{split}_icdar2015_label.txt")
    ]


def groceries(root: Path) -> list[SourceImage]:
    """Read the Grocery Store Dataset's training photos. `fields` has the item's name and group."""
    folder = root / "grocery"
    rows = csv.reader(read_text(_existing(folder / "train.txt")).splitlines())
    paths = [Path(row[0]) for row in rows if row]
    return [
        SourceImage(folder / path, fields={"group": path.parts[1], "name": path.parts[2]}) for path in paths
    ]


def _read_text_boxes(source: Path) -> Iterator[tuple[Path, list[TextLine]]]:
    for item in sorted(read_icdar(LabelFolder(_existing(source), None)), key=lambda item: str(item.image)):
        if item.problems:
            raise InputError(f"{source}: {item.problems[0]}")
        yield item.image, [TextLine(region.label, region.box) for region in item.regions]


def _existing(path: Path) -> Path:
    if not path.exists():
        raise InputError(f"{path}: no such file or folder. docs/starter.md says how to lay the data out.")
    return path
