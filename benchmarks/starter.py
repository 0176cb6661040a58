"""The starter beside its base model with stock tiling, with real weights. Run it again to resume.

Accuracy runs share their encoded images, so only the `timing` part gives times, and only it needs idle cores.
"""

import argparse
import json
import re
import statistics
from pathlib import Path

from shared_features import shared_features
from starter_sets import OCR_MODEL, SAMPLES, question_sets, settings_for

from mmagent import Agent, Trajectory
from mmagent.backends.choose import choose_model
from mmagent.backends.local.hardware import CPU_MODEL
from mmagent.cli_support.waiting import show_progress
from mmagent.policy import View
from mmagent.realx_bench import Run, evaluate, open_dataset
from mmagent.scoring import declines
from mmagent.settings import Settings
from mmagent.trajectory import FILE_NAME, read_record

TIMED_ITEMS = 12


def holds_answer(record) -> bool:
    """More lenient than the scorer, so that a model's long sentences are not held against it."""

    def words(text: str) -> str:
        return f" {' '.join(re.findall(r'[a-z]+|[0-9]+', text.lower()))} "

    return record.correct or any(words(answer) in words(record.prediction or "") for answer in record.answers)


def figures(run: Run) -> dict:
    records = list(run)
    turns = [
        step for record in records for step in read_record(run.trajectory_folder(record) / FILE_NAME)["steps"]
    ]
    groups = {
        tag: [each for each in records if tag in each.tags] for record in records for tag in record.tags
    }
    return {
        "n": len(records),
        "right": sum(record.correct for record in records),
        "undecided": sum(record.undecided for record in records),
        "holds_answer": sum(map(holds_answer, records)),
        "declined": sum(declines(record.prediction or "") for record in records),
        "ran_python": sum("python" in record.calls for record in records),
        "malformed_turns": sum(step["malformed"] is not None for step in turns),
        "by_subset": {
            tag: f"{sum(each.correct for each in group)}/{len(group)}" for tag, group in groups.items()
        },
    }


def views(run: Run, agent_settings: Settings) -> float:
    """Tiles through the vision tower for an item that is asked alone."""
    profile, counts = choose_model(agent_settings).profile(agent_settings), []

    def tiles(view: View) -> int:
        return 4 * -(-4 * min(view.size) // max(view.size)) + 1 if view.tiled else view.tiles

    for record in run:
        trace = Trajectory.load(run.trajectory_folder(record))
        shown = [
            *trace.inputs,
            *(name for step in trace.steps if step.observation for name in step.observation.images),
        ]
        pictures = [trace.images[name] for name in shown]
        counts.append(sum(tiles(profile.view(each, trace.images.get(each.parent))) for each in pictures))
    return round(statistics.fmean(counts), 1)


def timing(arms: dict[str, Settings], table: Path, items: int) -> dict:
    """One question an image, in turns. A question with no image warms each model up first."""
    by_image = {}
    for task in open_dataset(table):
        by_image.setdefault(task.images, []).append(task)
    tasks = [each[number % len(each)] for number, each in enumerate(by_image.values())][:items]
    agents, seconds = (
        {name: Agent.from_settings(arm) for name, arm in arms.items()},
        {name: [] for name in arms},
    )
    for agent in agents.values():
        agent.ask("What animal is this?")
    for task in tasks:
        for name, agent in agents.items():
            seconds[name].append(agent.ask(task.question, task.images).usage.seconds)
    for agent in agents.values():
        agent.close()
    return {name: round(statistics.fmean(values), 2) for name, values in seconds.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folder", type=Path, help="of `mmagent train pipeline starter`, with practice/ and tables/"
    )
    parser.add_argument("--data", type=Path, required=True, help="holds chartqa/")
    parser.add_argument("--adapter", default="starter")
    parser.add_argument("--ocr-model", default=OCR_MODEL)
    parser.add_argument("--sets", nargs="+", choices=SAMPLES, default=list(SAMPLES))
    parser.add_argument(
        "--parts", nargs="+", choices=("base", "starter", "timing"), default=("base", "starter", "timing")
    )
    parser.add_argument("--timed-items", type=int, default=TIMED_ITEMS)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    folder = options.folder.resolve()
    sets, scores = question_sets(folder, options.data.resolve()), folder / "scores"
    # Untuned, it sometimes writes on and on.
    base = Settings(model=CPU_MODEL, tools=(), max_turn_tokens=128, max_corrections=0)

    result = {name: {} for name in options.sets}
    for name in options.sets:
        arms = {"base": base, "starter": settings_for(name, options.adapter, options.ocr_model)}
        if name in ("receipts-ocr", "practice"):
            del arms["base"]
        for arm in [arm for arm in arms if arm in options.parts]:
            with shared_features(folder / "features"), show_progress() as progress:
                dataset, out = open_dataset(sets[name]), scores / f"{name}-{arm}"
                run = evaluate(arms[arm], dataset, out, limit=SAMPLES[name], progress=progress)
            result[name][arm] = figures(run) | {"views": views(run, arms[arm])}
        if "timing" in options.parts and name not in ("receipts-ocr", "practice"):
            with_ocr = settings_for("receipts-ocr", options.adapter, options.ocr_model)
            timed = arms | ({"starter-ocr": with_ocr} if name == "receipts" else {})
            result[name]["seconds"] = timing(timed, sets[name], options.timed_items)
    print(json.dumps(result, indent=None if options.json else 1))


if __name__ == "__main__":
    main()
