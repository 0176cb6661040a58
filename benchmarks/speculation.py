"""Speculation against the large model alone. Run it again to resume.

`prefetch` and `endpoints` use scripted models on loopback, with simulated latencies, and take under a minute.
`tune`, `models` and `timing` use real weights: the starter drafts for a briefly tuned SmolVLM2-500M.
`timing` needs idle cores.
"""

import argparse
import json
import random
import statistics
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

from mmagent import Agent
from mmagent.backends.choose import choose_model, choose_partner, choose_policy
from mmagent.cli_support.waiting import show_progress
from mmagent.methods.speculation.calibration.run import calibrate
from mmagent.methods.speculation.choose import PairChoice
from mmagent.methods.speculation.dualspec import DualSpec
from mmagent.methods.speculation.verifier import Verification
from mmagent.realx_bench import Run, evaluate, open_dataset
from mmagent.realx_bench.datasets import Dataset
from mmagent.realx_bench.loading import LazyPolicy, wake
from mmagent.realx_bench.practice import expert_agent, synthesize
from mmagent.realx_bench.practice.truth import FAMILY_TOOLS
from mmagent.realx_bench.statistics import paired
from mmagent.settings import Settings
from mmagent.tools.registry import make_tools
from mmagent.trajectory import FILE_NAME, read_record

sys.path.insert(0, str(Path(__file__).parents[1]))  # for the tests' loopback servers

from tests import loopback
from tests.methods.speculation.support import purpose, turns, verdict
from tests.scripted import endpoint, text_of

PARTS = ("prefetch", "endpoints", "tune", "models", "timing")

# Scripted models, with simulated latencies.

EPISODES, CALL_TOKENS, WEB_SECONDS = 5, 20, 1.0


@dataclass(frozen=True)
class Latency:
    first: float
    each: float

    def seconds(self, tokens: int) -> float:
        return self.first + self.each * tokens


LARGE, SMALL = Latency(0.1, 0.02), Latency(0.05, 0.004)


def web(delay: float, request: loopback.Request) -> object:
    """A SearXNG, and the pages that it lists."""
    time.sleep(delay)
    if request.path == "/search":
        pages = f"http://{request.headers['host']}/{request.query['q']}"
        return {"results": [{"title": f"Result {rank}", "url": f"{pages}-{rank}"} for rank in range(5)]}
    return f"The text of {request.path}."


def researcher(site: str, latency: Latency, thought: int, body: dict) -> object:
    """Searches, opens a result, does both again, and answers. Episode n opens the results of rank n.

    As a verifier it rejects one step in each episode but the last, which is a fifth of the calls.
    """
    episode, step = int(text_of(body["messages"][1]).split("#")[1][0]), len(turns(body))
    if purpose(body) == "verify":
        time.sleep(latency.seconds(1))
        return verdict(-1 if step - 1 == episode else 1)
    thought = 0 if purpose(body) == "quick" else thought
    time.sleep(latency.seconds(thought + CALL_TOKENS))
    topic = f"topic{episode}{step // 2}"
    name, arguments = (
        ("visit", {"url": f"{site}/{topic}-{episode}"}) if step % 2 else ("search", {"query": topic})
    )
    call = f"<tool_call>{json.dumps({'name': name, 'arguments': arguments})}</tool_call>"
    return f"<think>{'hmm ' * thought}</think>{call if step < 4 else '<answer>done</answer>'}"


def research(thought: int, delay: float, arms: dict[str, dict], small: Latency = SMALL) -> dict[str, list]:
    """Each arm's episodes, with an empty cache. They only sleep, so all run at once."""
    with ExitStack() as stack:
        site = stack.enter_context(loopback.serve(partial(web, delay))).url
        big, little = (
            stack.enter_context(endpoint(partial(researcher, site, each, thought))) for each in (LARGE, small)
        )
        agents = {
            name: stack.enter_context(
                Agent.load(
                    base_url=big.base_url,
                    draft_base_url=little.base_url if "speculate" in options else None,
                    tools="search,visit",
                    search_url=site,
                    search_rate=1000,
                    allow_private=True,
                    cache=stack.enter_context(tempfile.TemporaryDirectory()),
                    **options,
                )
            )
            for name, options in arms.items()
        }
        pool = stack.enter_context(ThreadPoolExecutor(EPISODES * len(arms)))
        running = {
            name: [pool.submit(agent.ask, f"#{n}") for n in range(EPISODES)] for name, agent in agents.items()
        }
        played = {name: [each.result() for each in futures] for name, futures in running.items()}
    assert all(each.answer == "done" and not each.outage for arm in played.values() for each in arm)
    return played


def mean_seconds(trajectories: list) -> float:
    return round(statistics.mean(each.usage.seconds for each in trajectories), 2)


def prefetch() -> dict:
    arms = {"off": {}, "top 1": {"prefetch": 1}, "top 3": {"prefetch": 3}, "top 5": {"prefetch": 5}}
    played = research(50, WEB_SECONDS, arms | {"guess": {"speculate": "guess"}})
    steps = {
        name: [[replace(step, asides=()) for step in each.steps] for each in arm]
        for name, arm in played.items()
    }
    return {
        name: {
            "seconds": mean_seconds(arm),
            "identical": steps[name] == steps["off"],
            "early_calls": sum(each.usage.early_calls for each in arm),
            "used": sum(each.usage.early_calls_used for each in arm),
        }
        for name, arm in played.items()
    }


def endpoints() -> list[dict]:
    def case(thought: int, small: Latency) -> dict:
        played = research(thought, 0, {"large": {}, "dualspec": {"speculate": "dualspec"}}, small)
        full, draft = LARGE.seconds(thought + CALL_TOKENS), small.seconds(thought + CALL_TOKENS)
        # Of five steps, two take a quick draft and four are verified. A fifth of those are redone.
        by_rule = draft + 0.4 * LARGE.seconds(CALL_TOKENS) + 0.8 * LARGE.seconds(1) + (0.2 + 0.8 * 0.2) * full
        seconds = {name: mean_seconds(arm) for name, arm in played.items()}
        return {
            "thought_tokens": thought,
            "drafter_seconds_a_token": small.each,
            **seconds,
            "speedup": round(seconds["large"] / seconds["dualspec"], 2),
            "speedup_by_rule": round(full / by_rule, 2),
        }

    with ThreadPoolExecutor(3) as pool:
        return list(pool.map(case, (10, 200, 200), (SMALL, SMALL, Latency(0.05, 0.014))))


# Real models.

LARGE_MODEL = "HuggingFaceTB/SmolVLM2-500M-Video-Instruct"
FAMILIES = ("glance", "arithmetic", "search")  # finding tags takes far more than a brief tune
ITEMS = {"train": 135, "validation": 24, "test": 48}
SCORED_ITEMS, TIMED_ITEMS, BATCH = 30, 3, 16
BRIEF_TUNE = ("num_train_epochs=1", "gradient_accumulation_steps=2", "learning_rate=8.0e-4", "save_steps=10")


def draw(practice: Path) -> dict[str, Dataset]:
    synthesize(
        practice, **{split: count * len(FAMILY_TOOLS) // len(FAMILIES) for split, count in ITEMS.items()}
    )
    splits = {}
    for split in ITEMS:
        rows = (practice / f"{split}.jsonl").read_text().splitlines(keepends=True)
        kept = practice / f"{split}-{len(FAMILIES)}-families.jsonl"
        kept.write_text("".join(row for row in rows if json.loads(row)["family"] in FAMILIES))
        splits[split] = open_dataset(kept)
    return splits


def tune(folder: Path, lessons: Dataset) -> None:
    from mmagent.training.recipe import load_recipe
    from mmagent.training.sft.run import train_sft

    with expert_agent(folder / "practice") as expert:
        evaluate(expert, lessons, folder / "traces")
    recipe = load_recipe(
        "smolvlm-cpu",
        ["vary_tools=false", *(f"trainer.{each}" for each in BRIEF_TUNE)],
        model=LARGE_MODEL,
        data=str(folder / "traces"),
        out=str(folder / "large"),
    )
    with show_progress() as progress:
        train_sft(recipe, progress)


def drafts_in(run: Run) -> list[list[dict]]:
    """For each step of each episode."""
    records = (read_record(run.trajectory_folder(record) / FILE_NAME) for record in run)
    return [step["asides"] for record in records for step in record["steps"]]


def rejection_rate(run: Run) -> float:
    reasons = Counter(draft["reason"] for drafts in drafts_in(run) for draft in drafts)
    return reasons["doubted"] / (reasons["doubted"] + reasons["verified"])


@dataclass(frozen=True)
class Coin:
    """DualSpec with a coin for its verifier. The threshold is the share that it rejects."""

    dualspec: DualSpec
    lossless = False

    def turn(self, large, small, sampling, stop):
        state = sampling.state
        toss = random.Random(f"{state.images['image_1'].digest} {len(state.steps)}").random()
        method = replace(self.dualspec, verify=lambda *_: Verification(toss, said_yes=False))
        return method.turn(large, small, sampling, stop)


class Arms:
    NAMES = ("large", "small", "dualspec", "random", "gate")

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.large = Settings(adapter=str(folder / "large"), index=folder / "practice/index")
        self.pair = self.large.with_options(draft_adapter="starter")

    def agent(self, name: str) -> Agent:
        """With models of its own, so that no arm finds another's images already encoded."""
        calibrated = self.pair.with_options(calibration=self.folder / "calibration")
        settings = {
            "large": self.large,
            "small": replace(self.large, adapter="starter"),
            "gate": calibrated.with_options(speculate="gate"),
        }.get(name, calibrated)
        choice = self._random(settings) if name == "random" else choose_policy(settings)
        return Agent(LazyPolicy(choice), make_tools(settings), choice.profile(settings), settings)

    def _random(self, settings: Settings):
        rate = rejection_rate(Run.open(self.folder / "runs" / "dualspec"))
        large, (small, small_profile) = choose_model(settings), choose_partner(settings, "draft")
        pair = PairChoice(large, small, large.profile(settings), small_profile)
        return pair.using(Coin(pair.dualspec(settings, rate)), mode="random", threshold=rate)


def figures(name: str, run: Run, baseline: Run) -> dict:
    steps = drafts_in(run)
    drafts = [draft for each in steps for draft in each]
    work = {}
    for count in ("generated_tokens", "prompt_tokens", "images_encoded"):
        total = sum(getattr(record.usage, count) for record in run)
        small = total if name == "small" else sum(draft[count] for draft in drafts)
        work[count] = {"small": small, "large": total - small}
    changes = [(own.id, own.correct - other.correct) for own, other in zip(run, baseline, strict=True)]
    return {
        "right": sum(record.correct for record in run),
        "n": len(run),
        "errors": sum(bool(record.error) for record in run),
        "against_large": asdict(paired(changes)),
        "steps": len(steps),
        "drafts": dict(Counter(f"{draft['author']} {draft['reason']}" for draft in drafts)),
        **work,
    }


def models(arms: Arms, validation: Dataset, test: Dataset) -> dict:
    from shared_features import shared_features

    runs = {}
    with shared_features(arms.folder / "features"), show_progress() as progress:
        options = {"concurrency": BATCH, "progress": progress}
        findings = calibrate(arms.pair, validation, arms.folder / "calibration", rejection=0.2, **options)
        for name in arms.NAMES:
            with arms.agent(name) as agent:
                runs[name] = evaluate(agent, test, arms.folder / "runs" / name, limit=SCORED_ITEMS, **options)
    return {"calibration": asdict(findings)} | {
        name: figures(name, run, runs["large"]) for name, run in runs.items()
    }


def timing(arms: Arms, test: Dataset) -> dict:
    """Mean seconds an item, one at a time with the arms interleaved, after an item that warms each up."""
    tasks, seconds = list(test), {name: [] for name in arms.NAMES}
    with ExitStack() as stack:
        agents = {name: stack.enter_context(closing(arms.agent(name))) for name in arms.NAMES}
        agents["small"].ask(tasks[-1].question, tasks[-1].images)  # loads the index's model, which all share
        for agent in agents.values():
            wake(agent)
        for task in [tasks[-len(FAMILIES)], *tasks[:TIMED_ITEMS]]:
            for name, agent in agents.items():
                seconds[name].append(round(agent.ask(task.question, task.images).usage.seconds, 2))
    return {
        name: {"mean": round(statistics.mean(each[1:]), 2), "items": each[1:]}
        for name, each in seconds.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folder", type=Path, nargs="?", help="Where real models' runs go. Without it, none are run."
    )
    parser.add_argument("--parts", nargs="+", choices=PARTS)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    parts = options.parts or (PARTS if options.folder else PARTS[:2])
    if set(parts) & set(PARTS[:2]):
        research(0, 0, {"warm-up": {}})  # prefetch would hide the first visit's imports, and gain unfairly
    result = {
        part: measure()
        for part, measure in (("prefetch", prefetch), ("endpoints", endpoints))
        if part in parts
    }
    if set(parts) & set(PARTS[2:]):
        if not options.folder:
            parser.error("real models need a folder")
        folder = options.folder.resolve()
        splits, arms = draw(folder / "practice"), Arms(folder)
        if "tune" in parts:
            tune(folder, splits["train"])
        if "models" in parts:
            result["models"] = models(arms, splits["validation"], splits["test"])
        if "timing" in parts:
            result["timing"] = timing(arms, splits["test"])
    print(json.dumps(result, indent=None if options.json else 1))


if __name__ == "__main__":
    main()
