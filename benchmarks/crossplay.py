"""Cross-play with real weights. Run it again to resume.

`planted` trains two adapters that differ only in their box convention, and crosses them as scout and reader.
`cat-and-dog` crosses the two SmolVLMs in that game.
"""

import argparse
import json
from collections.abc import Iterator
from dataclasses import asdict, replace
from itertools import islice
from pathlib import Path
from random import Random

from shared_features import shared_features

from mmagent.cli_support.waiting import show_progress
from mmagent.methods.handoff import wording
from mmagent.methods.handoff.crossplay.cat_and_dog import cross_cat_and_dog
from mmagent.methods.handoff.crossplay.pipelines import cross_pipeline
from mmagent.methods.handoff.crossplay.players import open_players
from mmagent.methods.handoff.crossplay.results import CrossplayResults
from mmagent.prompting.profile import SCALES
from mmagent.realx_bench import evaluate, open_dataset
from mmagent.realx_bench.practice import expert_agent, synthesize
from mmagent.settings import Settings
from mmagent.tools.crop import CROP_TOOL
from mmagent.training.data.sources import read_demonstrations
from mmagent.training.merge import merge
from mmagent.training.recipe import load_recipe
from mmagent.training.sft.run import train_sft
from mmagent.trajectory import Trajectory
from mmagent.types import Observation, Step, ToolCall, ToolResult

TRAINING_IMAGES, TEST_ITEMS = 84, 30
CONVENTIONS = ("relative", "percent")
STYLES = ("typed", "free")
SMOLVLMS = ("256M=HuggingFaceTB/SmolVLM-256M-Instruct", "500M=HuggingFaceTB/SmolVLM2-500M-Video-Instruct")
PARTS = ("planted", "cat-and-dog")


def prepare(folder: Path) -> None:
    if not (folder / "base").exists():
        merge("starter", folder / "base")
    if not (folder / "traces/summary.json").exists():
        synthesize(folder / "detail", seed=1, family="detail", train=160, validation=30, test=60)
        with expert_agent(folder / "detail") as expert:
            evaluate(expert, open_dataset(str(folder / "detail"), split="train"), folder / "traces")


def lessons(trace: Trajectory, number: int, scale: int) -> Iterator[Trajectory]:
    """One image in both roles, with every box from 0 to `scale`. Nothing else depends on `scale`."""
    rng = Random(number)
    found, read = trace.steps
    true_box = [round(edge * scale / 1000) for edge in found.calls[0].arguments["bbox"]]
    thing = found.thought.partition(" is at ")[0]
    start = replace(trace, images={"image_1": trace.images["image_1"]}, tools=(CROP_TOOL.spec,))

    def crop(thought: str, bbox: list[int], observation: Observation | None = None) -> Step:
        call = json.dumps({"name": "crop", "arguments": {"bbox": bbox}})
        text = f"<think>{thought}</think><tool_call>{call}</tool_call>"
        # A call is learnt only if it has a result.
        seen = observation or Observation("", results=(ToolResult(),))
        return Step(text, seen, thought, (ToolCall("crop", {"bbox": bbox}),))

    def said(bbox: list[int]) -> str:
        return f"{thing} is at {bbox}."

    def told(bbox: list[int]) -> str:
        free = rng.random() < 0.5
        note = wording.free_note(said(bbox), "free") if free else wording.typed_note("image_1", bbox)
        return f"{trace.question}\n{note}"

    if number % 2:
        yield replace(start, steps=(crop(found.thought, true_box),))
    else:
        turn = Step(f"<think>{found.thought}</think><answer>{said(true_box)}</answer>")
        yield replace(start, question=wording.for_scout(trace.question, "free"), steps=(turn,), tools=())

    # Boxes anywhere teach the reader to follow the scout, where the true one alone would let it use its eyes.
    left, top = (rng.randrange(0, 680) * (rng.random() < 0.7) for _ in range(2))
    edges = (left, top, *(min(1000, edge + rng.randrange(320, 380)) for edge in (left, top)))
    any_box = [round(edge * scale / 1000) for edge in edges]
    yield replace(start, question=told(any_box), steps=(crop("I follow the scout.", any_box),))
    if number % 3 == 0:
        steps = (crop("I follow the scout.", true_box, found.observation), read)
        yield replace(start, question=told(true_box), steps=steps, images=trace.images)


def train(folder: Path, coords: str, progress) -> Path:
    taught, profile = folder / "lessons" / coords, folder / f"{coords}.yaml"
    if not profile.exists():
        for number, trace in enumerate(islice(read_demonstrations(folder / "traces"), TRAINING_IMAGES)):
            for part, lesson in enumerate(lessons(trace.load(), number, SCALES[coords])):
                lesson.save(taught / f"{number:03}-{part}")
        profile.write_text(f"base: compact\ncoords: {coords}\n")
    trainer = ("learning_rate=4e-4", "num_train_epochs=1", "gradient_accumulation_steps=3", "save_steps=50")
    recipe = load_recipe(
        "smolvlm-cpu",
        ["vary_tools=false", *(f"trainer.{setting}" for setting in trainer)],
        model=str(folder / "base"),
        data=str(taught),
        profile=str(profile),
        out=str(folder / coords),
    )
    return train_sft(recipe, progress)


def figures(results: CrossplayResults) -> dict:
    return {matrix.condition: asdict(matrix) for matrix in results.matrices}


def planted(folder: Path, progress) -> dict:
    prepare(folder)
    adapters = [str(train(folder, coords, progress)) for coords in CONVENTIONS]
    test = open_dataset(str(folder / "detail"), split="test")
    # Three turns let a reader whose first crop misses try once more.
    settings = Settings(tools=("crop",), max_turns=3)
    options = {"limit": TEST_ITEMS, "concurrency": 15, "progress": progress}
    with shared_features(folder / "features"), open_players(adapters, settings) as players:
        # Guidance is in no lesson, and a model this small makes nothing of a prompt that it has not met.
        results = cross_pipeline("scout", players, test, folder / "planted", styles=STYLES, **options)
    return figures(results)


def cat_and_dog(folder: Path, progress) -> dict:
    settings = Settings(max_turn_tokens=24)
    with open_players(SMOLVLMS, settings) as players:
        return figures(cross_cat_and_dog(players, folder / "cat-and-dog", settings, progress=progress))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    folder, result = options.folder.resolve(), {}
    with show_progress() as progress:
        for part in options.parts:
            result[part] = (planted if part == "planted" else cat_and_dog)(folder, progress)
    print(json.dumps(result, indent=None if options.json else 1))


if __name__ == "__main__":
    main()
