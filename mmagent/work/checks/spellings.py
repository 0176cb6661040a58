"""Numbers and dates as spreadsheets save them, in a column whose type is known."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial

from mmagent.work.checks.base import shown
from mmagent.work.checks.tables import as_number

Reading = Callable[[str], str | None]
"""One convention: a cell in plain spelling, or None if it does not follow the convention."""

_DATE_FORMATS = (
    *(mark.join(order) for mark in "-/." for order in (("%Y", "%m", "%d"), ("%d", "%m", "%Y"))),
    *("%m/%d/%Y", "%m-%d-%Y", "%Y-%m-%d 00:00:00"),
    *(form.replace("%b", month) for form in ("%d %b %Y", "%d-%b-%Y", "%b %d, %Y") for month in ("%b", "%B")),
)
_EXAMPLES = {"integer": "1234", "number": "1234.5", "date": "2024-03-14"}


def plainly(cells: Sequence[str], kind: str) -> list[str]:
    """The whole column must follow one convention. Raises `ValueError` if none fits, or two that disagree."""
    if kind == "text":
        return list(cells)
    plain, *others = _readings(kind)
    filled = [cell for cell in cells if cell]
    fitting = [plain] if all(map(plain, filled)) else [read for read in others if all(map(read, filled))]
    advice = f"write it like {_EXAMPLES[kind]}"
    if not fitting:
        nearest = max((plain, *others), key=lambda read: sum(map(bool, map(read, filled))))
        odd = next(cell for cell in filled if not nearest(cell))
        raise ValueError(f"{shown(odd)} cannot be read as the column's type, {kind}; {advice}")
    for cell in filled:
        if len(meanings := sorted({read(cell) or "" for read in fitting})) > 1:
            raise ValueError(f"{shown(cell)} could be {' or '.join(meanings)}; {advice}")
    return [fitting[0](cell) or "" for cell in cells]


def _readings(kind: str) -> list[Reading]:
    """The plain one comes first."""
    if kind == "date":
        return [partial(_date, form) for form in _DATE_FORMATS]
    marks = ((".", ""), (".", ", '’"), (",", ". '’"))
    return [partial(_number, point, groups, kind == "integer") for point, groups in marks]


def _number(point: str, groups: str, whole: bool, cell: str) -> str | None:
    text = unicodedata.normalize("NFKC", cell).replace("−", "-")
    if negative := re.fullmatch(r"\((.+)\)|(.+)-", text):
        text = f"-{negative[1] or negative[2]}"
    digits, mark, decimals = text.partition(point)
    if groups and re.fullmatch(rf"[-+]?[1-9]\d{{0,2}}([{groups}]\d{{3}})+", digits):
        digits = re.sub(f"[{groups}]", "", digits)
    number = None if "." in digits else as_number(text := digits + "." * bool(mark) + decimals)
    # To a column of integers, 1.000 is a thousand.
    if number is None or (whole and (number != number.to_integral_value() or len(decimals) == 3)):
        return None
    return text


def _date(form: str, cell: str) -> str | None:
    with suppress(ValueError):
        return datetime.strptime(cell, form).date().isoformat()
    return None
