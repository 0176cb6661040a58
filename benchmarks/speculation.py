"""Speculation against the large model alone. Run it again to resume.

`prefetch` and `endpoints` use scripted models on loopback, with simulated latencies, and take under a minute.
`tune`, `models` and `timing` use real weights: the starter drafts for a SmolVLM2-500M that reads every image
in tiles. They take about five CPU-hours in float32. `timing` needs idle cores.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from speculation_pair import TIMED_ITEMS, Experiment, real_models

from mmagent import Agent
from mmagent.cli_support.waiting import show_progress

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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folder", type=Path, nargs="?", help="Where real models' runs go. Without it, none are run."
    )
    parser.add_argument("--data", type=Path, help="Holds sroie/ and grocery/, as docs/starter.md lays out.")
    parser.add_argument("--drafter", default="starter", help="The small model's adapter.")
    parser.add_argument("--timed-items", type=int, default=TIMED_ITEMS)
    parser.add_argument("--parts", nargs="+", choices=PARTS)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    parts = options.parts or (PARTS if options.folder else PARTS[:2])
    real = set(parts) & set(PARTS[2:])
    if real and not (options.folder and options.data):
        parser.error("real models need a folder and --data")
    if set(parts) & set(PARTS[:2]):
        research(0, 0, {"warm-up": {}})  # prefetch would hide the first visit's imports, and gain unfairly
    result = {
        part: measure()
        for part, measure in (("prefetch", prefetch), ("endpoints", endpoints))
        if part in parts
    }
    if real:
        with show_progress() as progress:
            experiment = Experiment(
                options.folder.resolve(), options.data.resolve(), options.drafter, progress
            )
            result |= real_models(experiment, parts, options.timed_items)
    print(json.dumps(result, indent=None if options.json else 1))


if __name__ == "__main__":
    main()
