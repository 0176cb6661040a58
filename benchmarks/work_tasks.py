"""The sets of tasks that `work.py` measures on. Nothing in them is trained on."""

import json
from decimal import Decimal
from pathlib import Path

import yaml
from PIL import Image

from mmagent.realx_bench.example_tasks import write_examples
from mmagent.realx_bench.practice.drawing import photo_file
from mmagent.training.data.work.charts import Chart
from mmagent.training.data.work.tasks import (
    CHART_KINDS,
    IMPOSSIBLE,
    RECEIPT_KINDS,
    TaskMaker,
    in_rounds,
    shuffled_receipts,
)
from mmagent.utils.files import replacing

SETS = ("drawn", "real", "impossible", "untaught")
"""`drawn` and `real` are the headline."""

PRICES = [{"item": "tea", "price": 4}, {"item": "bun", "price": 2}, {"item": "pie", "price": 9}]
UNTAUGHT = {
    "shrink": (
        "Halve the photo's width and height.",
        "photo.jpg",
        {"image": "small.png", "size": [200, 150]},
    ),
    "turn": ("Turn the photo by 90 degrees.", "photo.jpg", {"image": "turned.png", "size": [300, 400]}),
    "convert": ("Save the photo as WebP.", "photo.jpg", {"image": "photo.webp", "format": "webp"}),
    "sort": (
        "Sort the rows by price, from the lowest.",
        "prices.csv",
        {"values": "sorted.csv", "equal": sorted(PRICES, key=lambda row: row["price"])},
    ),
    "count": (
        'Count the rows, and save {"rows": N}.',
        "prices.csv",
        {"values": "n.json", "equal": {"rows": 3}},
    ),
    "list": ("List the items.", "prices.csv", {"file": "items.txt", "contains": ["tea", "bun", "pie"]}),
}


def real_charts(data: Path):
    labels = yaml.safe_load(Path(__file__).with_name("work_charts.yaml").read_text())
    for name, values in labels.items():
        file = data / "chartqa" / "png" / f"{name}.png"
        yield Chart(file, {label: Decimal(str(value)) for label, value in values.items()})


def write_untaught(out: Path) -> None:
    """Kinds of work that no demonstration shows."""
    for name, (instruction, given, check) in UNTAUGHT.items():
        (folder := out / name).mkdir(parents=True)
        Image.open(photo_file("rocket")).resize((400, 300)).save(folder / "photo.jpg")
        (folder / "prices.csv").write_text(
            "item,price\n" + "".join("{item},{price}\n".format(**r) for r in PRICES)
        )
        keys = {"instruction": instruction, "inputs": given, "deliverables": next(iter(check.values()))}
        (folder / "task.json").write_text(json.dumps(keys | {"checks": check}))


def write_sets(data: Path, out: Path) -> None:
    receipts, kinds = shuffled_receipts(data, "test", 0), (*CHART_KINDS, *RECEIPT_KINDS)
    real = TaskMaker("test", receipts, real_charts(data))
    plans = {
        "real": (real, in_rounds(kinds, range(1, 4))),
        "impossible": (TaskMaker("test", receipts), in_rounds([IMPOSSIBLE], range(1, 13))),
    }
    with replacing(out) as partial:
        write_examples(partial / "drawn", seed=1, each=3)
        write_untaught(partial / "untaught")
        for name, (maker, tasks) in plans.items():
            for task, kind in tasks:
                maker.write(partial / name / task, kind, 0)
