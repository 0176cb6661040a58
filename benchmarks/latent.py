"""Latent reasoning on real SmolVLM-256M, beside text and no thought. Run it again to resume.

Every arm is trained from the untuned model, for as many updates on the same demonstrations, which read
scanned receipts and street photos. The latent arm's update is dearer. Only the timing needs idle cores.
"""

import argparse
import json
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from itertools import islice
from pathlib import Path
from random import Random

from shared_features import shared_features
from starter_sets import SAMPLES, write_rows
from transformers import AutoTokenizer

from mmagent import Agent
from mmagent.cli_support.waiting import show_progress
from mmagent.methods.latent.recipe import load_latent_recipe
from mmagent.methods.latent.span import LatentSpan
from mmagent.methods.latent.training.run import train_latent
from mmagent.realx_bench import Run, evaluate, open_dataset
from mmagent.realx_bench.statistics import paired
from mmagent.settings import Settings
from mmagent.training.data.label_teacher import LabelAgent
from mmagent.training.data.places import windows
from mmagent.training.data.sources import read_demonstrations
from mmagent.training.data.starter import sources
from mmagent.training.data.starter.measuring import street_questions
from mmagent.training.data.starter.tables import write_tables
from mmagent.training.recipe import load_recipe
from mmagent.training.sft.run import train_sft
from mmagent.trajectory import FILE_NAME, read_record

BASE = "HuggingFaceTB/SmolVLM-256M-Instruct"
PARTS = ("train", "score", "timing")
ARMS = ("text", "latent", "no_thought")
RECIPE = (
    *("vary_tools=false", "trainer.learning_rate=6e-4", "latent.compress=8", "latent.min_tokens=4"),
    *(
        "latent.format_share=0.6",
        "latent.passes=8",
        "latent.link_steps=1000",
        "latent.joint_learning_rate=3e-4",
    ),
)
FIELDS = ("total", "date", "company")
TRAINING_PLACES, TIMED_ITEMS = 134, 20
CROP_ONLY = Settings(tools=("crop",))
ONE_VIEW = str(Path(__file__).with_name("one_view.yaml"))


def write_splits(folder: Path, data: Path) -> None:
    """Take the starter's questions whose answer lies in one part of the image, so that the crop matters."""
    if not (folder / "tables/rl-validation.jsonl").exists():
        with show_progress() as progress:
            write_tables(data, folder / "tables", progress)

    def rows(name: str, *kinds: str) -> list[dict]:
        lines = (folder / f"tables/{name}.jsonl").read_text().splitlines()
        return [row for row in map(json.loads, lines) if row["category"] in kinds]

    held = {row["image"] for row in rows("rl-validation", "place")}
    streets = [each for each in sources.streets(data, "train") if str(each.image) not in held]
    places = [row for row in street_questions(streets, "train") if row["category"] == "place"]
    test = [
        row | {"category": "receipts"} for row in rows("test-receipts", *FIELDS)[::-1][: SAMPLES["receipts"]]
    ]
    test += [row | {"category": "streets"} for row in rows("test-streets", "place")[: SAMPLES["streets"]]]
    write_rows(folder / "train.jsonl", rows("rl", *FIELDS) + places[:TRAINING_PLACES])
    write_rows(folder / "test.jsonl", Random(0).sample(test, len(test)))  # so that the timed items have both


def collect(folder: Path) -> None:
    labels = open_dataset(folder / "train.jsonl")
    with LabelAgent(labels, replace(CROP_ONLY, profile=ONE_VIEW)) as teacher:
        evaluate(teacher, labels, folder / "traces")
    for number, demonstration in enumerate(read_demonstrations(folder / "traces")):
        if not ((bare := folder / f"bare_traces/{number:06}") / FILE_NAME).exists():
            episode = demonstration.load()
            steps = (replace(step, text=step.text.split("</think>")[1], thought="") for step in episode.steps)
            replace(episode, steps=tuple(steps)).save(bare)


def train(folder: Path, arm: str) -> None:
    data = folder / ("bare_traces" if arm == "no_thought" else "traces")
    options = [*RECIPE, f"profile={ONE_VIEW}"]
    recipe = load_latent_recipe("smolvlm-cpu", options, model=BASE, data=str(data), out=str(folder / arm))
    with show_progress() as progress:
        if arm == "latent":
            train_latent(recipe, progress)
        else:
            keys = {key: value for key, value in asdict(recipe).items() if key != "latent"}
            train_sft(load_recipe(None, **keys), progress)


def settings_of(folder: Path, arm: str, intervene: str | None = None) -> Settings:
    options = {"max_turns": 3, "max_turn_tokens": 96, "intervene": intervene}
    return CROP_ONLY.with_options(adapter=str(folder / arm), **options)


def attempt(folder: Path, arm: str, intervene: str | None = None) -> Run:
    out = folder / "scores" / (f"{arm}-{intervene}" if intervene else arm)
    with show_progress() as progress:
        data = open_dataset(folder / "test.jsonl")
        return evaluate(settings_of(folder, arm, intervene), data, out, progress=progress)


def episodes(run: Run) -> list[dict]:
    return [read_record(run.trajectory_folder(record) / FILE_NAME) for record in run]


def cropped_place(episode: dict) -> str | None:
    """Name the window that the first crop is, to a hundredth of the image."""
    size, box = episode["images"]["image_1"]["size"], episode["images"].get("image_2", {}).get("box")
    for window in windows(size) if box else ():
        if all(abs(a - b) <= max(size) / 100 for a, b in zip(window.box(size), box, strict=True)):
            return window.place
    return None


def crops_after_a_swap(own: Run, swapped: Run) -> dict:
    """Count where it looked, on the items whose donor names another window of an image of that shape."""
    counts = {record.tags[0]: Counter() for record in own}
    for record, before, after in zip(own, episodes(own), episodes(swapped), strict=True):
        spans, usual = after["steps"][0]["asides"], cropped_place(before)
        donors = spans[0]["donor"].removesuffix(".").split(" at the ")[-1] if spans else None
        places = {each.place for each in windows(after["images"]["image_1"]["size"])}
        if usual and donors in places - {usual}:
            outcome = {usual: "as before", donors: "the donor's"}.get(cropped_place(after), "neither")
            counts[record.tags[0]][outcome] += 1
    return counts


def figures(run: Run, count: Callable[[str], int]) -> dict:
    """Return totals, and means for an item. Reasoning is all that lies inside thoughts, anchors included."""
    totals, steps = Counter(), []
    for record, episode in zip(run, episodes(run), strict=True):
        spans = [LatentSpan(**aside) for step in episode["steps"] for aside in step["asides"]]
        latent = sum(span.steps for span in spans)
        words = sum(count(step["thought"].replace("<latent></latent>", "")) for step in episode["steps"])
        totals.update({"n": 1, "right": int(record.correct), record.tags[0]: int(record.correct)})
        totals.update(
            malformed=int(any(step["malformed"] for step in episode["steps"])),
            cropped_as_asked=int(f" {cropped_place(episode)} of " in episode["question"]),
            spans=len(spans),
            natural_exits=sum(span.exit == "natural" for span in spans),
        )
        steps.append((latent, words + latent + 2 * len(spans), record.usage.generated_tokens))
    means = (round(statistics.fmean(column), 2) for column in zip(*steps, strict=True))
    return {**totals, **dict(zip(("latent_steps", "reasoning_steps", "total_steps"), means, strict=True))}


def change(folder: Path, run: Run, baseline: Run) -> dict:
    """By subset, and of `all`. Questions about one image count as one cluster."""
    changes = defaultdict(list)
    for task, new, old in zip(open_dataset(folder / "test.jsonl"), run, baseline, strict=True):
        for subset in ("all", new.tags[0]):
            changes[subset].append((str(task.images[0]), new.correct - old.correct))
    return {subset: asdict(paired(each)) for subset, each in changes.items()}


def score(folder: Path) -> dict:
    tokenizer = AutoTokenizer.from_pretrained(BASE)

    def describe(run: Run) -> dict:
        return figures(run, lambda text: len(tokenizer.tokenize(text)))

    runs = {arm: attempt(folder, arm) for arm in ARMS}
    test = {
        arm: describe(run) | {"less_text": change(folder, run, runs["text"])} for arm, run in runs.items()
    }
    swapped = attempt(folder, "latent", "swap")
    swap = {
        "less_own": change(folder, swapped, runs["latent"]),
        "crops": crops_after_a_swap(runs["latent"], swapped),
    }
    return {
        "points_below_text": round(-100 * test["latent"]["less_text"]["all"]["difference"], 1),
        "step_share": round(test["latent"]["reasoning_steps"] / test["text"]["reasoning_steps"], 3),
        "test": test,
        "swap": describe(swapped) | swap,
    }


def timing(folder: Path, arms: Sequence[str]) -> dict:
    """Ask one question at a time, the arms in turns, after one that is not counted.

    Run it after scoring, which encodes the images. That takes every arm the same time.
    """
    rows, passes = {arm: [] for arm in arms}, []
    with ExitStack() as stack:
        agents = {arm: stack.enter_context(Agent.from_settings(settings_of(folder, arm))) for arm in arms}
        for agent in agents.values():
            agent.policy.model.get_input_embeddings().register_forward_hook(lambda *_: passes.append(1))
        for task in islice(open_dataset(folder / "test.jsonl"), TIMED_ITEMS + 1):
            for arm, agent in agents.items():
                passes.clear()
                rows[arm].append((agent.ask(task.question, task.images).usage.seconds, len(passes)))
    return {
        arm: {
            "seconds": round(statistics.fmean(seconds for seconds, _ in rows[arm][1:]), 2),
            "passes": statistics.fmean(count for _, count in rows[arm][1:]),
        }
        for arm in arms
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the demonstrations, the adapters and the scores")
    parser.add_argument("--data", type=Path, required=True, help="as docs/starter.md lays it out")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    folder, result = options.folder.resolve(), {}
    write_splits(folder, options.data.resolve())
    with shared_features(folder / "features"):
        if "train" in options.parts:
            collect(folder)
            for arm in ARMS:
                train(folder, arm)
        if "score" in options.parts:
            result |= score(folder)
        if "timing" in options.parts:
            result["timing"] = timing(folder, ARMS)
    print(json.dumps(result, indent=None if options.json else 1))


if __name__ == "__main__":
    main()
