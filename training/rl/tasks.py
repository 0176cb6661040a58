"""The questions to practise on."""

import hashlib
import logging
from dataclasses import replace
from pathlib import Path

from mmagent.errors import InputError
from mmagent.files import write_atomically
from mmagent.realx_bench.datasets import BadRow, Dataset
from mmagent.realx_bench.runner import MAX_PROBLEMS_SHOWN, Progress
from mmagent.types import ImageSource, Task

log = logging.getLogger(__name__)


def check_tasks(dataset: Dataset, skip_bad_rows: bool, progress: Progress | None) -> None:
    """So that a damaged image is found now, and not hours into the run."""
    report = dataset.check(progress=progress and (lambda rows: progress("Checking the data", rows, None)))
    if progress:
        progress("Checking the data", report.n, report.n)
    if report.problems and not skip_bad_rows:
        shown = report.problems[:MAX_PROBLEMS_SHOWN]
        raise InputError("\n".join([*shown, "Fix the data, or pass skip_bad_rows=true."]))
    if report.problems:
        log.warning("Skipping %d bad rows. The first: %s", len(report.problems), report.problems[0])


def read_tasks(dataset: Dataset, images: Path) -> list[Task]:
    """Images that the table itself holds are moved to `images`, so that the list stays small."""
    return [
        replace(row, images=tuple(_on_disk(image, images) for image in row.images))
        for row in dataset.rows()
        if not isinstance(row, BadRow)
    ]


def _on_disk(image: ImageSource, folder: Path) -> ImageSource:
    if not isinstance(image, bytes):
        return image
    if not (path := folder / hashlib.sha256(image).hexdigest()[:24]).exists():
        write_atomically(path, image)
    return path
