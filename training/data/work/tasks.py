"""Write tasks in rounds, each with its solution."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from random import Random

from mmagent.errors import InputError
from mmagent.training.data.work import chart_tasks, photo_tasks, receipt_tasks
from mmagent.training.data.work.charts import Chart, draw_chart
from mmagent.training.data.work.draft import Draft, TaskKeys
from mmagent.training.data.work.receipt_tasks import Receipt
from mmagent.training.data.work.solutions import refuse
from mmagent.training.data.work.teacher import SOLUTION
from mmagent.types import Progress
from mmagent.utils.files import check_writable, replacing, write_json
from mmagent.utils.folders import require_unused

CHART_KINDS = {"table": chart_tasks.table, "summary": chart_tasks.summary, "selection": chart_tasks.selection}
RECEIPT_KINDS = {
    "record": receipt_tasks.record,
    "ledger": receipt_tasks.ledger,
    "expenses": receipt_tasks.expenses,
}
PHOTO_KINDS = {"orders": photo_tasks.orders, "redact": photo_tasks.redact, "catalogue": photo_tasks.catalogue}
IMPOSSIBLE = "impossible"

# The kinds with the most to learn come twice.
ROUND = (*CHART_KINDS, *RECEIPT_KINDS, *PHOTO_KINDS, IMPOSSIBLE, "summary", "record", "catalogue")
# The questions of `expenses` need a crop.
GLANCING_ROUND = tuple("orders" if kind == "expenses" else kind for kind in ROUND)


@dataclass(frozen=True)
class TaskMaker:
    split: str
    """Chooses the wordings and photos. Only the solutions of `train` have slips."""
    receipts: Iterator[Receipt]
    charts: Iterator[Chart] | None = None
    """By default they are drawn."""
    closely: bool = True

    def write(self, folder: Path, kind: str, seed: int) -> None:
        """Make one task in `folder`, which appears whole or not at all."""
        with replacing(folder) as partial, tempfile.TemporaryDirectory() as scratch:
            partial.mkdir()
            draft = Draft(partial, Random(f"{seed}/{self.split}/{folder.name}"), self.split, self.closely)
            keys = self._make(draft, kind, Path(scratch))
            write_json(partial / "task.json", {"format": 1, **keys})
            write_json(partial / SOLUTION, {"turns": draft.turns, "cells": draft.cells})

    def _make(self, draft: Draft, kind: str, scratch: Path) -> TaskKeys:
        if kind in CHART_KINDS:
            chart = next(self.charts) if self.charts else draw_chart(scratch / "chart.png", draft.rng)
            return CHART_KINDS[kind](draft, chart)
        if kind in RECEIPT_KINDS:
            return RECEIPT_KINDS[kind](draft, self.receipts)
        if kind in PHOTO_KINDS:
            return PHOTO_KINDS[kind](draft)
        return self._impossible(draft, scratch)

    def _impossible(self, draft: Draft, scratch: Path) -> TaskKeys:
        """Make a task whose image is not what the instruction speaks of."""
        rng, chart = draft.rng, draw_chart(scratch / "chart.png", draft.rng)
        if wants_a_chart := rng.random() < 0.5:
            keys = rng.choice(list(CHART_KINDS.values()))(draft, chart)
        else:
            keys = receipt_tasks.record(draft, self.receipts)
        if rng.random() < 0.5:
            photo_tasks.replace_with_a_photo(draft, keys["inputs"])
        elif wants_a_chart:
            receipt_tasks.place(draft, next(self.receipts), keys["inputs"])
        else:
            shutil.copyfile(chart.file, draft.folder / keys["inputs"])
        refuse(draft, f"the image shows no {'chart' if wants_a_chart else 'receipt'}")
        return keys


def shuffled_receipts(root: Path, split: str, seed: int) -> Iterator[Receipt]:
    """Yield a split's receipts in random order, and then again."""
    if not (receipts := receipt_tasks.read_receipts(root, split)):
        raise InputError(f"{root / 'sroie' / split}: it has no receipt with a date and a total in its text")
    return cycle(Random(f"{seed}/receipts").sample(receipts, len(receipts)))


def in_rounds(kinds: Sequence[str], rounds: Iterable[int]) -> list[tuple[str, str]]:
    """Return each task's name and kind, in the order in which they are made."""
    return [(f"{kind}-{number:03}-{place}", kind) for number in rounds for place, kind in enumerate(kinds, 1)]


def write_training_tasks(
    root: Path, out: Path, seed: int, rounds: int, closely: bool, progress: Progress
) -> list[Path]:
    """Write `rounds` rounds of tasks to train on, from the receipts in `root`, and return their folders."""
    require_unused(out, "a place for new tasks")
    maker = TaskMaker("train", shuffled_receipts(root, "train", seed), closely=closely)
    check_writable(out, "--out")
    tasks = in_rounds(ROUND if closely else GLANCING_ROUND, range(1, rounds + 1))
    with replacing(out) as partial:  # whole or not at all, so that a pipeline can run this stage again
        partial.mkdir()
        for done, (name, kind) in enumerate(tasks, 1):
            maker.write(partial / name, kind, seed)
            progress("Drawing", done, len(tasks))
    return [out / name for name, _ in tasks]
