"""Tasks on real receipts: a record of one, a new row in a ledger, and a statistic of several."""

import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random

import numpy as np
from PIL import Image

from mmagent.images import encode, load_image, shrink
from mmagent.realx_bench.practice.script import answer_turn, call_turn
from mmagent.tools.ocr import TextLine
from mmagent.training.data.places import EVERYTHING, Window, enclosing, find_text, window_around
from mmagent.training.data.starter import augment, sources
from mmagent.training.data.starter.wordings import WORDINGS
from mmagent.training.data.work.draft import Draft, TaskKeys, json_checks
from mmagent.training.data.work.solutions import (
    LOOK_CLOSER,
    Slip,
    deliver,
    look,
    misnamed,
    save_json,
    save_table,
)
from mmagent.training.data.work.workflows import tabulate
from mmagent.types import Box

_AMOUNT = re.compile(r"(?<![\d.,])\d+\.\d\d(?!\d)")


@dataclass(frozen=True)
class Receipt:
    image: Path
    fields: Mapping[str, str]
    """The date and the total, as they are printed."""
    rows: Mapping[str, TextLine]
    """The row that holds each field."""
    other_amounts: Sequence[str]
    text_box: Box


def read_receipts(root: Path, split: str) -> list[Receipt]:
    """Read a split of SROIE, without the receipts whose labelled date or total is not in their text."""
    found = []
    for scan in sources.receipts(root, split):
        fields = {name: scan.fields.get(name, "") for name in ("date", "total")}
        dates = [row for row in scan.lines if fields["date"] and fields["date"] in row.text]
        if (
            dates
            and _AMOUNT.fullmatch(fields["total"])
            and (totals := find_text(fields["total"], scan.lines))
        ):
            amounts = {amount for row in scan.lines for amount in _AMOUNT.findall(row.text)}
            rows = {"date": dates[0], "total": sources.row_of("total", totals)}
            text_box = enclosing(row.box for row in scan.lines)
            found.append(Receipt(scan.image, fields, rows, sorted(amounts - {fields["total"]}), text_box))
    return found


def record(draft: Draft, receipts: Iterator[Receipt]) -> TaskKeys:
    receipt, image = next(receipts), f"{draft.name('receipt_file')}.jpg"
    place(draft, receipt, image)
    wanted, as_json = ["date", "total"], True
    if draft.split == "train":
        wanted = draft.rng.choice((wanted, wanted, wanted, ["total", "date"], ["total"]))
        as_json = draft.rng.random() < 0.75
    names = {field: draft.name(field) for field in wanted}
    file = f"{draft.name('output')}.{'json' if as_json else 'csv'}"
    values: dict[str, str | float] = {
        name: float(receipt.fields[field]) if field == "total" else receipt.fields[field]
        for field, name in names.items()
    }
    literals = {
        name: receipt.fields[f] if f == "total" else repr(receipt.fields[f]) for f, name in names.items()
    }
    if as_json:
        code, checks = save_json(file, literals), json_checks(file, values)
    else:
        code = save_table(file, list(values), f"[[{', '.join(literals.values())}]]")
        columns = {name: "number" if field == "total" else "text" for field, name in names.items()}
        checks = [{"table": file, "columns": columns, "rows": 1}, {"values": file, "equal": [values]}]
    thought = _quoting(receipt, wanted)
    slips = [misnamed(thought, code, [file, *values], draft.rng)]
    if as_json:
        as_text = save_json(file, literals | {names["total"]: repr(receipt.fields["total"])})
        slips.append(Slip(thought, as_text, "The total must be a number."))
    look(draft)
    deliver(draft, thought, code, slips)
    instruction = draft.word("receipt", fields=" and ".join(wanted))
    tags = {"form": "multi-step"}
    return {"instruction": instruction, "inputs": image, "deliverables": file, "checks": checks, "tags": tags}


def ledger(draft: Draft, receipts: Iterator[Receipt]) -> TaskKeys:
    """Make a task whose visible check knows a card statement's amounts, and so catches a misreading."""
    receipt, rng, image = next(receipts), draft.rng, f"{draft.name('receipt_file')}.jpg"
    place(draft, receipt, image)
    date, total = draft.name("date"), draft.name("total")
    book, file = f"{draft.name('second_output')}.csv", f"{draft.name('output')}.csv"
    old = [(f"{rng.randint(1, 28):02}/{rng.randint(1, 12):02}/2018", _amount(rng)) for _ in range(2)]
    draft.write_table(book, (date, total), old)
    rows = [*old, (receipt.fields["date"], receipt.fields["total"])]
    statement = sorted({amount for _, amount in rows} | {_amount(rng) for _ in range(3)}, key=float)

    def written(amount: str) -> tuple[str, str]:
        thought = _quoting(receipt, ("date", "total")).replace(receipt.fields["total"], amount)
        return thought, (
            f"table = pd.read_csv('inputs/{book}', dtype=str)\n"
            f"table.loc[len(table)] = {[receipt.fields['date'], amount]}\n"
            f"table.to_csv({file!r}, index=False)"
        )

    right = receipt.fields["total"]
    slips = [misnamed(*written(right), [file], rng)]
    digit = rng.choice([index for index, character in enumerate(right) if character != "."])
    misread = right[:digit] + rng.choice("0356889") + right[digit + 1 :]
    for wrong in (misread, *rng.sample(receipt.other_amounts, min(2, len(receipt.other_amounts)))):
        slips += [Slip(*written(wrong), f"{wrong} is not allowed.")] * (wrong not in statement)
    look(draft)
    deliver(draft, *written(right), slips)
    return {
        "instruction": draft.word("ledger", book=book, fields="date and total"),
        "inputs": [image, book],
        "deliverables": file,
        "checks": [
            {"table": file, "columns": {date: "text", total: {"one_of": statement}}, "rows": len(rows)},
            {"values": file, "equal": draft.write_table("expected.csv", (date, total), rows)},
        ],
        "tags": {"form": "atomic-action"},
    }


def expenses(draft: Draft, receipts: Iterator[Receipt]) -> TaskKeys:
    folder, totals, rng = draft.name("folder"), {}, draft.rng
    for number in range(1, 3 if draft.split == "train" else 4):
        receipt, name = next(receipts), f"{folder}/{number}.jpg"
        total = totals[name] = receipt.fields["total"]
        window = place(draft, receipt, name)
        band = call_turn(f"It should be at the {window.place}.", "crop", bbox=list(window.box((1000, 1000))))
        thought = _quoting(receipt, ["total"])
        turns = [band if window.place else LOOK_CLOSER, answer_turn(thought, total)]
        if draft.split == "train" and rng.random() < 0.12:
            turns.insert(1, answer_turn(thought, rng.choice((f"RM {total}", f"{total} RM", f"${total}"))))
        draft.cells[name] = turns
    return tabulate(draft, folder, rng.choice(WORDINGS["fields"]["total"][draft.split]), totals, "number")


def place(draft: Draft, receipt: Receipt, name: str) -> Window:
    """Put the scan among the task's inputs, and return the part of it that shows the total."""
    (file := draft.folder / name).parent.mkdir(exist_ok=True)
    scan, rows = load_image(receipt.image).pixels, [receipt.rows["total"]]
    if not draft.closely:
        _abridge(scan, receipt, draft.rng).save(file, "JPEG", quality=88)
    elif draft.split == "train":  # scans have up to 35 megapixels, and a close look uses fewer than 4
        scan, rows = augment.resized(scan, rows, draft.rng.randint(1100, 1700))
        file.write_bytes(encode(scan, "JPEG", 88))
    else:
        shutil.copyfile(receipt.image, file)
    return window_around(rows[0].box, scan.size) or EVERYTHING


def _abridge(scan: Image.Image, receipt: Receipt, rng: Random) -> Image.Image:
    """Stack the rows around the date and the total, so that they are legible in one view."""
    boxes = sorted((row.box for row in receipt.rows.values()), key=lambda box: box[1])
    left, _, right, _ = receipt.text_box
    pitch = min(box[3] - box[1] for box in boxes)
    strips = [
        scan.crop(
            (
                left,
                max(0, top - rng.randint(1, 4) * pitch),
                right,
                min(scan.height, bottom + rng.randint(1, 4) * pitch),
            )
        )
        for _, top, _, bottom in boxes
    ]
    return shrink(Image.fromarray(np.vstack([np.asarray(strip) for strip in strips])), 640)


def _quoting(receipt: Receipt, fields: Sequence[str]) -> str:
    """Quote the rows as a thought, so that a small model writes each label before its value."""
    rows = (
        receipt.rows[field].text if len(receipt.rows[field].text) <= 80 else receipt.fields[field]
        for field in fields
    )
    return f"It says: {' | '.join(rows)}"


def _amount(rng: Random) -> str:
    return f"{rng.randrange(200, rng.choice((2000, 8000, 20000)), 5) / 100:.2f}"
