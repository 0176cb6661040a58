"""The speculation benchmark's real pair: tuning the large model, scoring each arm, and timing it."""

import json
import random
import statistics
import sys
from collections import Counter
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, replace
from itertools import islice
from pathlib import Path
from unittest import mock

from PIL import Image
from shared_features import shared_features
from speculation_items import write_tables
from speculation_lessons import write_lessons

from mmagent import Agent
from mmagent.backends.choose import choose_model, choose_partner, choose_policy
from mmagent.methods.speculation.calibration.run import calibrate
from mmagent.methods.speculation.choose import PairChoice
from mmagent.methods.speculation.dualspec import DualSpec
from mmagent.methods.speculation.participant import Participant
from mmagent.methods.speculation.verifier import Verification
from mmagent.policy import Reply
from mmagent.realx_bench import Run, evaluate, open_dataset
from mmagent.realx_bench.loading import LazyPolicy
from mmagent.realx_bench.statistics import paired
from mmagent.settings import Settings
from mmagent.tools.registry import make_tools
from mmagent.training.data.label_teacher import LabelAgent
from mmagent.training.recipe import load_recipe
from mmagent.training.sft.run import train_sft
from mmagent.trajectory import FILE_NAME, Trajectory, read_record
from mmagent.utils.files import write_json

LARGE_MODEL = "HuggingFaceTB/SmolVLM2-500M-Video-Instruct"
TUNE = ("num_train_epochs=1", "learning_rate=5.0e-4", "gradient_accumulation_steps=3")
SCORED = ("small", "gate", "dualspec", "random")
TIMED = ("large", "small", "gate", "dualspec")
TIMED_ITEMS, BATCH = 21, 8


def drafts_in(run: Run) -> list[list[dict]]:
    """For each step of each episode."""
    records = (read_record(run.trajectory_folder(record) / FILE_NAME) for record in run)
    return [step["asides"] for record in records for step in record["steps"]]


def rejection_rate(run: Run) -> float:
    reasons = Counter(draft["reason"] for drafts in drafts_in(run) for draft in drafts)
    return reasons["doubted"] / max(1, reasons["doubted"] + reasons["verified"])


def shared_turns(alone: Run):
    """A context manager. Where an arm's large model has gone the way that it went alone, reuse its next turn.

    It is greedy, so it would write that turn again, after reading every tile again.
    """

    def key(episode, steps) -> tuple:
        return episode.images["image_1"].digest, episode.question, *(step.text for step in steps)

    episodes = (Trajectory.load(alone.trajectory_folder(record)) for record in alone)
    turns = {key(each, each.steps[:-1]): each.steps[-1].text for each in episodes if each.steps}
    sample = Participant.sample

    def remembered(large, sampling, stop):
        if (text := turns.get(key(sampling.state, sampling.state.steps))) is None:
            return (yield from sample(large, sampling, stop))
        large.credit(text)
        yield text
        return Reply(text)

    return mock.patch.object(Participant, "sample", remembered)


@dataclass(frozen=True)
class Coin:
    """DualSpec with a coin for its verifier. The threshold is the share that it rejects."""

    dualspec: DualSpec
    lossless = False

    def turn(self, large, small, sampling, stop):
        state = sampling.state
        toss = random.Random(f"{state.images['image_1'].digest} {state.question} {len(state.steps)}").random()
        method = replace(self.dualspec, verify=lambda *_: Verification(toss, said_yes=False))
        return method.turn(large, small, sampling, stop)


class Experiment:
    def __init__(self, folder: Path, data: Path, drafter: str, progress) -> None:
        self.folder, self.progress = folder, progress
        self.data = {
            split: open_dataset(file) for split, file in write_tables(data, folder / "tables").items()
        }
        plain = Settings(tools=("crop",))
        self.plain, self.small = plain, replace(plain, adapter=drafter)
        self.large = replace(plain, adapter=str(folder / "large"))
        self.pair = self.large.with_options(draft_adapter=drafter)

    def run(self, agent, split: str, name: str) -> Run:
        return evaluate(
            agent, self.data[split], self.folder / name, concurrency=BATCH, progress=self.progress
        )

    def demonstrations(self, table: str) -> Run:
        with LabelAgent(self.data[table], self.plain) as teacher:
            return self.run(teacher, table, f"demonstrations-{table}")

    def lessons(self, shown: Run) -> Path:
        drafts = self.run(self.small, "train", "drafts")
        profile = choose_model(self.small).profile(self.small)
        write_lessons(shown, drafts, self.data["train"], profile, self.folder / "lessons")
        return self.folder / "lessons"

    def tune(self) -> None:
        shown = self.demonstrations("train")
        options = ["vary_tools=false", f"openings={shown.folder}"]
        options += [f"trainer.{each}" for each in TUNE]
        data = [str(self.demonstrations("read").folder), str(self.lessons(shown))]
        recipe = load_recipe("smolvlm-cpu", options, model=LARGE_MODEL, data=data, out=self.large.adapter)
        train_sft(recipe, self.progress)

    def calibration(self) -> dict:
        settings, out = self.pair.with_options(draft_answers=True), self.folder / "validation"
        options = {"concurrency": BATCH, "timed_items": 0, "progress": self.progress}
        return asdict(calibrate(settings, self.data["validation"], out, **options))

    def agent(self, name: str) -> Agent:
        """With models of its own, so that no arm finds another's images already encoded."""
        alone = {"large": self.large, "small": self.small}
        if not (settings := alone.get(name)):
            mode = "gate" if name == "gate" else "dualspec"
            options = {"speculate": mode, "calibration": self.folder / "validation"}
            settings = self.pair.with_options(**options, draft_answers=mode == "dualspec")
        choice = self._random(settings) if name == "random" else choose_policy(settings)
        return Agent(LazyPolicy(choice), make_tools(settings), choice.profile(settings), settings)

    def _random(self, settings: Settings):
        rate = rejection_rate(Run.open(self.folder / "test-dualspec"))
        large, (small, small_profile) = choose_model(settings), choose_partner(settings, "draft")
        pair = PairChoice(large, small, large.profile(settings), small_profile)
        return pair.using(Coin(pair.dualspec(settings, rate)), mode="random", threshold=rate)

    def scores(self, name: str) -> Run:
        with self.agent(name) as agent:
            return self.run(agent, "test", f"test-{name}")

    def models(self) -> dict:
        found, alone = self.calibration(), self.scores("large")
        with shared_turns(alone):
            runs = {"large": alone} | {name: self.scores(name) for name in SCORED}
        return {"validation": found, "arms": {name: figures(run, alone) for name, run in runs.items()}}

    def timing(self, items: int) -> dict:
        """One item at a time with the arms interleaved, after a question that warms each up."""
        rows = []
        with ExitStack() as stack:
            agents = {name: stack.enter_context(closing(self.agent(name))) for name in TIMED}
            for agent in agents.values():
                warm_up(agent)
            for number, task in enumerate(islice(self.data["test"], items)):
                turns = TIMED[number % len(TIMED) :] + TIMED[: number % len(TIMED)]
                seconds = {name: agents[name].ask(task.question, task.images).usage.seconds for name in turns}
                rows.append({"source": task.columns["source"], "seconds": seconds})
                self.progress("Timing", len(rows), items)
        groups = {"all": rows} | {
            row["source"]: [r for r in rows if r["source"] == row["source"]] for row in rows
        }
        return {
            group: {"n": len(own)}
            | {name: round(statistics.mean(r["seconds"][name] for r in own), 2) for name in TIMED}
            for group, own in groups.items()
        }


def warm_up(agent: Agent) -> None:
    """A model packs its weights when it first sees an image, and a pair may not reach both of its own."""
    agent.policy.open().close()
    policy = agent.policy._policy
    for model in (policy.large, policy.small) if hasattr(policy, "small") else (policy,):
        Agent(model, (), agent.profile, Settings(max_turns=1)).ask(
            "What is it?", [Image.new("RGB", (64, 64))]
        )


def figures(run: Run, baseline: Run) -> dict:
    steps = drafts_in(run)
    drafts = [draft for each in steps for draft in each]
    # Questions about one image are not independent, and they lie a third of the table apart.
    images = len(run) // 3
    changes = [
        (own.position % images, own.correct - other.correct) for own, other in zip(run, baseline, strict=True)
    ]
    return {
        "right": sum(record.correct for record in run),
        "n": len(run),
        "right_by_kind": dict(Counter(record.tags[0] for record in run if record.correct)),
        "errors": sum(bool(record.error) for record in run),
        "against_large": asdict(paired(changes)),
        "steps": len(steps),
        "drafts": dict(Counter(draft["reason"] for draft in drafts)),
    }


def real_models(experiment: Experiment, parts: list[str], timed_items: int) -> dict:
    file = experiment.folder / "models.json"
    with shared_features(experiment.folder / "features"):
        if "tune" in parts:
            experiment.tune()
        if "models" in parts:
            write_json(file, experiment.models())
    if not file.exists():
        if "timing" in parts:
            sys.exit(f"{file} is missing: timing takes its thresholds from the part `models`")
        return {}
    models = json.loads(file.read_text())
    result = {"verifier_auroc": models["validation"]["planted"]["auroc"], "models": models}
    if "timing" in parts:
        times = result["timing"] = experiment.timing(timed_items)
        for name in ("gate", "dualspec"):
            result[f"{name}_speedup"] = round(times["all"]["large"] / times["all"][name], 2)
    return result
