"""The speculation benchmark's questions: a third read a receipt, and the rest are about photos of groceries.

In the training table every box is the whole image, so the large model learns to read all of it in tiles.
"""

import csv
import json
import re
from collections import Counter
from pathlib import Path
from random import Random

from PIL import Image

from mmagent.training.data.places import find_text
from mmagent.training.data.starter import sources
from mmagent.training.data.starter.tables import _looks_like_the_total
from mmagent.training.data.starter.wordings import WORDINGS, field_question
from mmagent.utils.files import read_text, write_atomically

# Each image is asked three questions.
PHOTOS = {"train": 150, "validation": 40, "test": 56}
RECEIPTS = {"train": 150, "validation": 20, "test": 28}
RECEIPTS_A_SHOP, NAMES_A_SHOP, MOST_TRAINING_PIXELS = 5, 2, 4_000_000

KINDS = {"Fruit": "fruit", "Vegetables": "vegetable", "Packages": "carton"}
ABSENT = {
    "train": "dog car boat chair clock train bird bed kite piano bus sheep tent camera violin ladder",
    "validation": "bicycle cat laptop sofa horse guitar",
    "test": "truck giraffe television bench motorcycle zebra toothbrush skateboard",
}


def photo_rows(image: Path, split: str, rng: Random) -> list[dict]:
    group = next(part for part in image.parts[-4:] if part in KINDS)
    name = image.parts[image.parts.index(group, -4) + 1].replace("-", " ").lower()
    if group != "Packages" and rng.random() < 0.5:
        one = name.removesuffix("s") if name != "asparagus" else name
        answers = list(dict.fromkeys([name, one, f"{one}s", f"{one}es"]))
        what = {"question": f"What {KINDS[group]} is this?", "answers": answers, "category": "name"}
    else:
        question = "Is it a fruit, a vegetable or a carton?"
        what = {"question": question, "answers": [KINDS[group]], "category": "kind"}
    things = {f"any {name}": "yes", f"a {rng.choice(ABSENT[split].split())}": "no"}
    presence = [
        {"question": f"Is there {thing} in the picture?", "answers": [answer], "category": "presence"}
        for thing, answer in things.items()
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
            line = max(lines, key=_looks_like_the_total) if name == "total" else lines[0]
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


def size_of(image: str | Path) -> tuple[int, int]:
    with Image.open(image) as opened:
        return opened.size


def training_rows(data: Path, rng: Random) -> list[dict]:
    """A few shops made most of the receipts, and their names would be learnt by heart."""
    images, shops = [], Counter()
    for receipt in receipts(data, "train"):
        shop, (width, height) = re.sub(r"\W", "", receipt.fields["company"])[:10], size_of(receipt.image)
        if shops[shop] < RECEIPTS_A_SHOP and width * height <= MOST_TRAINING_PIXELS:
            shops[shop] += 1
            rows = receipt_rows(receipt, "train", rng)
            images.append(
                [row for row in rows if row["category"] != "company" or shops[shop] <= NAMES_A_SHOP]
            )
    images = images[: RECEIPTS["train"]] + [photo_rows(each, "train", rng) for each in photos(data, "train")]
    return [row | {"bbox": [0, 0, *size_of(row["image"])]} for rows in images for row in rows]


def held_out_rows(data: Path, split: str, rng: Random) -> list[dict]:
    """Any nine rows from a multiple of nine have the whole mix, and the first third repeats no image."""
    goods = [photo_rows(each, split, rng) for each in photos(data, split)]
    bills = [receipt_rows(each, split, rng) for each in receipts(data, split)[: RECEIPTS[split]]]
    groups = list(zip(goods[::2], goods[1::2], bills, strict=True))
    return [
        rows[(number + turn) % 3]
        for turn in range(3)
        for number, group in enumerate(groups)
        for rows in group
    ]


def write_tables(data: Path, folder: Path) -> dict[str, Path]:
    tables = {split: folder / f"{split}.jsonl" for split in PHOTOS}
    for split, file in tables.items():
        if not file.exists():
            rng = Random(split)
            rows = training_rows(data, rng) if split == "train" else held_out_rows(data, split, rng)
            write_atomically(file, "".join(f"{json.dumps(row)}\n" for row in rows))
    return tables
