"""Check, read and order the questions that RL trains on."""

import hashlib
import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from random import Random

from mmagent.attempts.checked import CheckedTask
from mmagent.errors import InputError
from mmagent.images import without_metadata
from mmagent.realx_bench.datasets import BadRow, Dataset
from mmagent.realx_bench.runner import check_data
from mmagent.types import ImageSource, Progress, Task
from mmagent.utils.files import write_atomically

log = logging.getLogger(__name__)

MAX_SENTENCE_SHARE = 0.1
_SENTENCE = re.compile(r"[a-z][.!]$|\b(is|are|was|were|has|have)\b")


def needs_judge(task: Task) -> bool:
    """Return whether all the references are sentences, which rules cannot match to other wordings."""

    def is_sentence(text: str) -> bool:
        return text.endswith("。") or (len(text.split()) >= 4 and bool(_SENTENCE.search(text)))

    return bool(task.answers) and not task.choices and all(map(is_sentence, task.answers))


def refuse_sentences(dataset: Dataset) -> None:
    """Raise `InputError` if too much of the data could not be rewarded by rules alone."""
    ids = {row.id: needs_judge(row) for row in dataset.rows() if isinstance(row, Task)}
    sentences = [item for item in ids if ids[item]]
    if len(sentences) > MAX_SENTENCE_SHARE * len(ids):
        raise InputError(
            f"{dataset.name}: {len(sentences):,} of {len(ids):,} references are sentences, as in item "
            f"{sentences[0]:.80}, so right answers in other words would earn nothing. Name a judge with "
            "--judge-model or MMAGENT_JUDGE_MODEL, or reward a metric, as with --metric f1."
        )


def check_tasks(dataset: Dataset, skip_bad_rows: bool, progress: Progress | None) -> None:
    report = check_data(dataset, None if skip_bad_rows else "skip_bad_rows=true", progress)
    for task in dataset.rows() if dataset.kind == "work" else ():
        if isinstance(task, CheckedTask):
            task.check_trainable()
    if report.problems:
        log.warning("Skipping %d bad rows. The first: %s", len(report.problems), report.problems[0])


def read_tasks(datasets: Sequence[Dataset], images: Path) -> list[Task]:
    """Read every good row. Of several data sets, each is a subset too.

    Images that a table itself holds are moved to `images`, so that the list stays small.
    """
    return [
        replace(
            row,
            images=tuple(_on_disk(image, images) for image in row.images),
            tags=(dataset.name, *row.tags) if len(datasets) > 1 else row.tags,
        )
        for dataset in datasets
        for row in dataset.rows()
        if not isinstance(row, BadRow)
    ]


def stratified_order(tasks: Sequence[Task], seed: str) -> list[int]:
    """Shuffle the tasks' numbers so that every stretch holds the subsets in their overall proportions.

    A step on questions of one kind teaches their tool for all questions.
    """
    rng, subsets, places = Random(seed), defaultdict(list), {}
    for number, task in enumerate(tasks):
        subsets[task.tags].append(number)
    for numbers in subsets.values():
        offset = rng.random()
        for rank, number in enumerate(rng.sample(numbers, len(numbers))):
            places[number] = (rank + offset) / len(numbers)
    return sorted(places, key=places.__getitem__)


def _on_disk(image: ImageSource, folder: Path) -> ImageSource:
    if not isinstance(image, bytes):
        return image
    if not (path := folder / hashlib.sha256(image).hexdigest()[:24]).exists():
        write_atomically(path, without_metadata(image))
    return path
