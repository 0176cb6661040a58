"""Adapters against the first one named, by subset, with paired intervals and their use of tools.

Real weights, greedy. Run it again to resume. `crop_reward` is for the ablation's `reward.function`.
"""

import argparse
import functools
import json
import math
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from statistics import fmean

from starter import chart_questions, ordinary_questions

from mmagent.cli_support.waiting import show_progress
from mmagent.realx_bench import evaluate, open_dataset
from mmagent.realx_bench.datasets import Dataset
from mmagent.realx_bench.practice.folder import read_truth
from mmagent.realx_bench.practice.truth import FAMILY_TOOLS
from mmagent.realx_bench.run import RESULTS
from mmagent.realx_bench.statistics import paired
from mmagent.settings import DEFAULT_TOOLS, Settings
from mmagent.training.data.places import holds

REAL = ("receipts", "streets", "charts", "ordinary", "unanswerable")
TESTS = (*REAL, "receipts-ocr", "practice")
VALIDATION = ("validation", "practice-validation")
LIMITS = {"receipts": 150, "streets": 150, "unanswerable": 36, "receipts-ocr": 102, "practice": 100}
NO_TOOL_NEEDED = {"ordinary", "practice: glance", "practice-validation: glance"}


def crop_reward(task, trajectory) -> float:
    """0.3 for a crop that holds the labelled box, and is not most of the image."""
    box = task.bbox
    if "crop" in FAMILY_TOOLS.get(task.columns.get("family"), ()):
        box = _practice_boxes(Path(task.images[0]).parents[1])[task.id]
    whole = trajectory.images[trajectory.inputs[0]]
    crops = [each for each in trajectory.images.values() if each.parent == whole.id and each.box]
    close = [each.box for each in crops if math.prod(each.size) < 0.7 * math.prod(whole.size)]
    return 0.3 * bool(box and any(holds(each, box) for each in close))


@functools.cache
def _practice_boxes(folder: Path) -> dict:
    return {truth.id: truth.box for truth in read_truth(folder)}


def questions(folder: Path, data: Path, name: str) -> Dataset:
    if name.startswith("practice"):
        return open_dataset(folder / "practice", split=name.partition("-")[2] or "test")
    if name in ("charts", "ordinary"):
        return open_dataset(chart_questions(data, folder) if name == "charts" else ordinary_questions(folder))
    table = "rl-validation" if name == "validation" else f"test-{name.partition('-')[0]}"
    return open_dataset(folder / "tables" / f"{table}.jsonl")


def score(adapter: str, name: str, dataset: Dataset, out: Path) -> None:
    settings = Settings(adapter=adapter, replay=True)  # a stray search must not reach the web
    if name.startswith("practice"):  # it searches its own index
        settings = replace(settings, replay=False, max_turn_tokens=128)
    elif name == "receipts-ocr":
        tools, models = (*DEFAULT_TOOLS[:3], "visit", "ocr"), str(files("rapidocr") / "models")
        settings = replace(settings, tools=tools, ocr_model=models)
    with show_progress() as progress:
        evaluate(settings, dataset, out, limit=LIMITS.get(name), progress=progress)


def subsets(folder: Path, sets: dict[str, Dataset]) -> dict[str, list[dict]]:
    """Return each subset's records, in the data's order."""
    found: dict[str, list[dict]] = {}
    for name, dataset in sets.items():
        records = map(json.loads, (folder / name / RESULTS).read_text().splitlines())
        for record, task in zip(records, dataset.rows(), strict=False):
            kinds = [task.columns["family"]] if name.startswith("practice") else task.tags
            names = {name, *(f"{name}: {kind}" for kind in kinds)}
            names.add("no tool needed" if names & NO_TOOL_NEEDED else "a tool needed")
            for each in (*names, *["all real images"] * (name in REAL)):
                found.setdefault(each, []).append(record | {"image": str(task.images[0])})
    return dict(sorted(found.items()))


def figures(records: list[dict], start: list[dict]) -> dict:
    """Questions about one image count as one cluster."""
    pairs = zip(records, start, strict=True)
    change = paired([(new["image"], new["correct"] - old["correct"]) for new, old in pairs])
    return {
        "items": len(records),
        "right": sum(each["correct"] for each in records),
        "points": round(100 * change.difference, 1),
        "interval": [round(100 * edge, 1) for edge in change.interval],
        "used_a_tool": round(fmean(bool(each["tool_calls"]) for each in records), 3),
        "calls": round(fmean(sum(each["tool_calls"].values()) for each in records), 2),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="of the starter's pipeline, with practice/ and tables/")
    parser.add_argument("adapters", nargs="+", metavar="NAME=ADAPTER")
    parser.add_argument("--data", type=Path, required=True, help="holds chartqa/")
    parser.add_argument("--sets", nargs="+", choices=TESTS + VALIDATION, default=list(TESTS))
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    folder, arms = options.folder.resolve(), {}
    sets = {name: questions(folder, options.data.resolve(), name) for name in options.sets}
    for arm, adapter in (each.split("=", 1) for each in options.adapters):
        out = folder / "rl-scores" / arm
        for name, dataset in sets.items():
            if not (out / name / RESULTS).exists():
                score(adapter, name, dataset, out / name)
        arms[arm] = subsets(out, sets)
    start = next(iter(arms.values()))
    table = {name: {arm: figures(found[name], start[name]) for arm, found in arms.items()} for name in start}
    if options.json:
        print(json.dumps(table))
        return
    for name, row in table.items():
        print(f"{name}, of {len(start[name])}")
        for arm, each in row.items():
            print(
                f"  {arm:12}", *(f"{key} {value}" for key, value in each.items() if key != "items"), sep="  "
            )


if __name__ == "__main__":
    main()
