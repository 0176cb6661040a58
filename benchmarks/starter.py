"""The starter beside its base model, with real weights. Run it again to resume.

It scores the practice set's test split, ordinary questions about photos, and small print in scenes that the
practice set's generator does not draw. Only the timing needs idle cores.
"""

import argparse
import json
import statistics
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from random import Random

from PIL import Image, ImageDraw, ImageFont

from mmagent import Agent
from mmagent.backends.local.hardware import CPU_MODEL
from mmagent.cli.waiting import show_progress
from mmagent.images import load_image
from mmagent.realx_bench import Run, evaluate, open_dataset
from mmagent.realx_bench.practice.drawing import photo_file
from mmagent.realx_bench.practice.splits import PHOTOS
from mmagent.settings import Settings
from mmagent.trajectory import FILE_NAME, read_record

UNLIKE_ITEMS, TIMED_ITEMS = 36, 6
FIELDS = ("Invoice", "Order", "Customer", "Account", "Batch", "Room")
PARTS = ("starter", "base", "tiled", "ordinary", "unlike", "timing")


def write_rows(path: Path, rows: list[dict]) -> str:
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return str(path)


def ordinary_questions(folder: Path) -> str:
    rows = []
    for line in Path(__file__).with_name("ordinary_questions.txt").read_text().splitlines():
        if not line.startswith("#"):
            name, question, answers = line.split(" | ")
            places = (
                photo_file(name),
                files("mmagent.examples") / f"{name}.jpg",
                files("skimage.data") / f"{name}.png",
            )
            image = next(str(place) for place in places if place.is_file())
            rows.append({"question": question, "answer": answers.split("/"), "image": image})
    return write_rows(folder / "ordinary.jsonl", rows)


def unlike_scenes(folder: Path) -> str:
    """Print as small as the practice set's, in another font, on no coloured tag, and anywhere."""
    rows, font = [], ImageFont.load_default(19)
    for number in range(UNLIKE_ITEMS):
        rng, kind = Random(number), ("plate", "stamp", "form")[number % 3]
        digits, spot = (
            str(rng.randrange(10_000, 100_000)),
            (rng.randrange(100, 1800), rng.randrange(100, 1400)),
        )
        image = load_image(photo_file(rng.choice(PHOTOS["test"]))).pixels.resize((2000, 1500))
        if kind == "form":
            image, asked = Image.new("RGB", (2000, 1500), "white"), rng.choice(FIELDS)
            for line, name in enumerate(FIELDS):
                value = digits if name == asked else rng.randrange(10_000, 100_000)
                at = (rng.randrange(100, 1700), 100 + 240 * line)
                ImageDraw.Draw(image).text(at, f"{name} number: {value}", "black", font)
            question = f"What is the {asked.lower()} number?"
        elif kind == "plate":
            ImageDraw.Draw(image).rectangle((spot[0] - 70, spot[1] - 30, spot[0] + 70, spot[1] + 30), "white")
            ImageDraw.Draw(image).text(spot, digits, "black", font, anchor="mm")
            question = "What number is on the white label?"
        else:
            ImageDraw.Draw(image).text(spot, digits, "white", font, stroke_width=2, stroke_fill="black")
            question = "What number is written on the photo?"
        image.save(folder / f"{number}.jpg", quality=90)
        rows.append({"question": question, "answer": digits, "image": f"{number}.jpg", "category": kind})
    return write_rows(folder / "unlike.jsonl", rows)


def detail_items(practice: Path, folder: Path) -> str:
    rows = map(json.loads, (practice / "test.jsonl").read_text().splitlines())
    chosen = [row | {"image": str(practice / row["image"])} for row in rows if row["family"] == "detail"]
    return write_rows(folder / "detail.jsonl", chosen)


def figures(run: Run, baseline: bool = False) -> dict:
    records = [record for record in run if record.baseline == baseline]
    turns = [
        step for record in records for step in read_record(run.trajectory_folder(record) / FILE_NAME)["steps"]
    ]
    groups = {
        tag: [each for each in records if tag in each.tags] for record in records for tag in record.tags
    }
    return {
        "turns": len(turns),
        "well_formed_turns": sum(step["malformed"] is None for step in turns),
        **{
            name: {
                "n": len(group),
                "right": sum(each.correct for each in group),
                "used_a_tool": sum(bool(each.calls) for each in group),
            }
            for name, group in {"all": records, **groups}.items()
        },
    }


def timing(starter: Settings, tiled: Settings, detail: str) -> dict:
    """One question at a time, in turns, after one that is not counted."""
    seconds = {"starter": [], "tiled": []}
    with Agent.from_settings(starter) as first, Agent.from_settings(tiled) as second:
        for task in list(open_dataset(detail))[: TIMED_ITEMS + 1]:
            for name, agent in zip(seconds, (first, second), strict=True):
                seconds[name].append(agent.ask(task.question, task.images).usage.seconds)
    return {name: round(statistics.fmean(values[1:]), 2) for name, values in seconds.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folder", type=Path, help="of `mmagent train pipeline starter`, or any with a practice/ in it"
    )
    parser.add_argument("--adapter", default="starter")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    folder = options.folder.resolve()
    practice, sets = folder / "practice", folder / "sets"
    sets.mkdir(exist_ok=True)
    (sets / "tiled.yaml").write_text("base: compact\ntiling: true\n")
    starter = Settings(adapter=options.adapter, index=practice / "index")
    base = Settings(model=CPU_MODEL, tools=())
    tiled = replace(base, profile=str(sets / "tiled.yaml"))

    def score(name: str, settings: Settings, data: str, baseline: bool = False) -> Run:
        with show_progress() as progress:
            return evaluate(
                settings, open_dataset(data), folder / "scores" / name, baseline=baseline, progress=progress
            )

    result = {}
    for part in options.parts:
        if part == "starter":
            result[part] = figures(score(part, starter, str(practice)))
        elif part == "base":
            run = score(part, replace(base, tools=None), str(practice), baseline=True)
            result |= {"base_offered_tools": figures(run), "base": figures(run, baseline=True)}
        elif part == "tiled":
            result[part] = figures(score(part, tiled, detail_items(practice, sets)))
        elif part == "timing":
            result["seconds"] = timing(starter, tiled, detail_items(practice, sets))
        else:
            data = (ordinary_questions if part == "ordinary" else unlike_scenes)(sets)
            for name, settings in (("base", base), ("starter", starter)):
                result[f"{part}_{name}"] = figures(score(f"{part}-{name}", settings, data))
    print(json.dumps(result, indent=None if options.json else 1))


if __name__ == "__main__":
    main()
