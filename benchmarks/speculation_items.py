"""The speculation benchmark's questions: a third read a receipt, and the rest are about photos of groceries.

In the training table every box is the whole image, so the large model learns to read all of it in tiles.
"""

import csv
import json
import math
import re
from pathlib import Path
from random import Random

from PIL import Image

from mmagent.training.data.places import find_text
from mmagent.training.data.starter import sources
from mmagent.training.data.starter.wordings import WORDINGS, field_question
from mmagent.utils.files import read_text, write_atomically

# A held-out image is asked three questions.
PHOTOS = {"train": 54, "validation": 12, "test": 24}
RECEIPTS = {"train": 13, "validation": 6, "test": 12}
# A photo in tiles is the dearest row to learn, so the other photos teach only the call and the verdicts.
PHOTOS_READ = 3
MOST_TRAINING_PIXELS = 4_000_000

KINDS = {"Fruit": "fruit", "Vegetables": "vegetable", "Packages": "carton"}


def class_of(image: Path) -> tuple[str, str]:
    group = next(part for part in image.parts[-4:] if part in KINDS)
    return group, image.parts[image.parts.index(group, -4) + 1].replace("-", " ").lower()


def photo_rows(image: Path, others: list[Path], rng: Random) -> list[dict]:
    """What is absent comes from the other photos, so that no word gives the answer away.

    It is of another kind, since a photo may show the next crate.
    """
    group, name = class_of(image)
    absent = rng.choice([other for kind, other in map(class_of, others) if kind != group])
    if group != "Packages" and rng.random() < 0.5:
        one = name.removesuffix("s") if name != "asparagus" else name
        answers = list(dict.fromkeys([name, one, f"{one}s", f"{one}es"]))
        what = {"question": f"What {KINDS[group]} is this?", "answers": answers, "category": "name"}
    else:
        question = "Is it a fruit, a vegetable or a carton?"
        what = {"question": question, "answers": [KINDS[group]], "category": "kind"}
    presence = [
        {"question": f"Is there any {thing} in the picture?", "answers": [answer], "category": "presence"}
        for thing, answer in ((name, "yes"), (absent, "no"))
    ]
    return [row | {"image": str(image), "source": "photo"} for row in (*presence, what)]


def receipt_rows(receipt: sources.SourceImage, split: str, rng: Random) -> list[dict]:
    rows = []
    for name in ("total", "date", "company"):
        answer = receipt.fields[name]
        row = {"answers": [answer], "category": name, "image": str(receipt.image), "source": "receipt"}
        if split != "train":
            rows.append(row | {"question": rng.choice(WORDINGS["fields"][name][split])})
        elif lines := find_text(answer, receipt.lines):
            line = sources.row_of(name, lines)
            rows.append(row | {"question": field_question(name, rng), "quote": line.text})
    return rows


def photos(data: Path, split: str) -> list[Path]:
    """The published `val` photos are divided between validation and test."""
    listed = read_text(data / "grocery" / ("train.txt" if split == "train" else "val.txt"))
    found = [data / "grocery" / row[0] for row in csv.reader(listed.splitlines()) if row]
    Random(0).shuffle(found)
    return (found[::-1] if split == "test" else found)[: PHOTOS[split]]


def receipts(data: Path, split: str) -> list[sources.SourceImage]:
    found = [each for each in sources.receipts(data, split) if all(each.fields.values())]
    Random(0).shuffle(found)
    return found


def groceries(data: Path, split: str, rng: Random) -> list[list[dict]]:
    found = photos(data, split)
    return [photo_rows(each, found, rng) for each in found]


def size_of(image: str | Path) -> tuple[int, int]:
    with Image.open(image) as opened:
        return opened.size


def training_rows(data: Path, rng: Random) -> dict[str, list[dict]]:
    """Return `train`, and the part of it that is read in tiles. No shop has two receipts."""
    shops = {}
    for receipt in receipts(data, "train"):
        if math.prod(size_of(receipt.image)) <= MOST_TRAINING_PIXELS:
            shops.setdefault(re.sub(r"\W", "", receipt.fields["company"])[:10], receipt)
    bills = [receipt_rows(each, "train", rng) for each in list(shops.values())[: RECEIPTS["train"]]]
    goods = groceries(data, "train", rng)
    read = [row for rows in bills + goods[:PHOTOS_READ] for row in rows]
    others = [rows[number % 3] for number, rows in enumerate(goods[PHOTOS_READ:])]
    return {
        name: [row | {"bbox": [0, 0, *size_of(row["image"])]} for row in rows]
        for name, rows in (("train", read + others), ("read", read))
    }


def held_out_rows(data: Path, split: str, rng: Random) -> list[dict]:
    """Any nine rows from a multiple of nine have the whole mix, and the first third repeats no image."""
    goods = groceries(data, split, rng)
    bills = [receipt_rows(each, split, rng) for each in receipts(data, split)[: RECEIPTS[split]]]
    groups = list(zip(goods[::2], goods[1::2], bills, strict=True))
    return [
        rows[(number + turn) % 3]
        for turn in range(3)
        for number, group in enumerate(groups)
        for rows in group
    ]


def write_tables(data: Path, folder: Path) -> dict[str, Path]:
    tables = training_rows(data, Random("train"))
    tables |= {split: held_out_rows(data, split, Random(split)) for split in ("validation", "test")}
    for name, rows in tables.items():
        write_atomically(folder / f"{name}.jsonl", "".join(f"{json.dumps(row)}\n" for row in rows))
    return {name: folder / f"{name}.jsonl" for name in tables}
