"""DeepEyesV2's filter: drop what is easy without tools, and split the rest by whether tools help."""

import json
from collections import Counter
from collections.abc import Container, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from mmagent.agent import Agent
from mmagent.errors import InputError, MMAgentError
from mmagent.files import replacing
from mmagent.images import load_image
from mmagent.realx_bench import evaluate
from mmagent.realx_bench.datasets import Dataset, open_dataset
from mmagent.realx_bench.run import Run
from mmagent.types import Task

HARD, RL, COLD_START = "hard.jsonl", "rl.jsonl", "cold_start.jsonl"


@dataclass(frozen=True)
class Curated:
    easy: int
    rl: int
    cold_start: int
    undecided: int
    """Items whose side depends on an attempt that had an outage."""


def curate(
    agent: Agent,
    dataset: Dataset,
    out: Path,
    *,
    samples: int = 8,
    most_solved: int = 2,
    limit: int | None = None,
    **options: Any,
) -> Curated:
    """Write `rl.jsonl` and `cold_start.jsonl` in `out`. `options` go to the two runs of `evaluate`."""
    if not agent.tools:
        raise InputError("curating compares tools with no tools, so it needs some")
    plain = _finished(
        evaluate(
            agent.with_tools(()), dataset, out / "without_tools", samples=samples, limit=limit, **options
        )
    )
    solved, failed = _tally(plain)
    easy = {item for item in solved if solved[item] > most_solved}
    hard = {item for item in solved if solved[item] + failed[item] <= most_solved}
    _write(dataset, hard, out / HARD, limit)
    rl, cold_start = set(), set()
    if hard:
        helped, unsure = _tally(
            _finished(
                evaluate(agent, open_dataset(out / HARD), out / "with_tools", samples=samples, **options)
            )
        )
        rl = {item for item in helped if helped[item]}
        cold_start = {item for item in helped if not helped[item] and not unsure[item]}
    _write(dataset, rl, out / RL, limit)
    _write(dataset, cold_start, out / COLD_START, limit)
    return Curated(len(easy), len(rl), len(cold_start), len(solved) - len(easy) - len(rl) - len(cold_start))


def _finished(run: Run | None) -> Run:
    if run is None or not run.complete:
        raise MMAgentError("the run is unfinished. What was finished is kept; run it again to resume.")
    return run


def _tally(run: Run) -> tuple[Mapping[str, int], Mapping[str, int]]:
    """For each item, its right attempts and those that say nothing either way."""
    solved, failed = Counter[str](), Counter[str]()
    for record in run:
        solved[record.id] += record.correct
        failed[record.id] += record.error is not None and not record.correct
    return solved, failed


def _write(dataset: Dataset, wanted: Container[str], path: Path, limit: int | None) -> None:
    with replacing(path) as partial, partial.open("w", encoding="utf-8") as file:
        for task in islice(dataset.rows(), limit):
            if isinstance(task, Task) and task.id in wanted:
                file.write(json.dumps(_row(task, path.parent)) + "\n")


def _row(task: Task, folder: Path) -> dict[str, object]:
    images = [
        load_image(image).store(folder / "images").relative_to(folder).as_posix() for image in task.images
    ]
    row = {"id": task.id, "question": task.question, "answer": list(task.answers), "images": images}
    return row | {"options": dict(task.choices)} if task.choices else dict(row)
