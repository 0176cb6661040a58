"""Adapters against the first one named, by subset, with paired intervals and their use of tools.

Real weights, greedy. Run it again to resume.
"""

import argparse
import json
from pathlib import Path
from statistics import fmean

from shared_features import shared_features
from starter_sets import SAMPLES, question_sets, settings_for

from mmagent.cli_support.waiting import show_progress
from mmagent.realx_bench import evaluate, open_dataset
from mmagent.realx_bench.datasets import Dataset
from mmagent.realx_bench.run import RESULTS
from mmagent.realx_bench.statistics import paired

REAL = ("receipts", "streets", "charts", "ordinary", "unanswerable")
LIMITS = SAMPLES | {"validation": None, "practice-validation": None}
NO_TOOL_NEEDED = {"ordinary", "practice: glance", "practice-validation: glance"}


def open_sets(folder: Path, data: Path, names: list[str]) -> dict[str, Dataset]:
    paths = question_sets(folder, data) | {"validation": folder / "tables/rl-validation.jsonl"}
    return {
        name: open_dataset(paths["practice"], split="validation")
        if name == "practice-validation"
        else open_dataset(paths[name])
        for name in names
    }


def subsets(folder: Path, sets: dict[str, Dataset]) -> dict[str, list[dict]]:
    """Return each subset's records, in the data's order."""
    found: dict[str, list[dict]] = {}
    for name, dataset in sets.items():
        records = map(json.loads, (folder / name / RESULTS).read_text().splitlines()[: LIMITS[name]])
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
    parser.add_argument("--sets", nargs="+", choices=LIMITS, default=[*REAL, "practice"])
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    folder, arms = options.folder.resolve(), {}
    sets = open_sets(folder, options.data.resolve(), options.sets)
    for arm, adapter in (each.split("=", 1) for each in options.adapters):
        out = folder / "rl-scores" / arm
        for name, dataset in sets.items():
            if not (out / name / RESULTS).exists():
                with shared_features(folder / "features"), show_progress() as progress:
                    settings = settings_for(name, adapter)
                    evaluate(settings, dataset, out / name, limit=LIMITS[name], progress=progress)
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
