"""A model's own answers to ordinary questions, as demonstrations, so that learning tools costs it nothing."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from random import Random

from PIL import ImageOps

from mmagent.agent import Agent
from mmagent.errors import InputError, ServiceError
from mmagent.files import write_atomically, write_json
from mmagent.folders import held
from mmagent.images import SUFFIXES, Picture, encode, load_image
from mmagent.realx_bench.practice.drawing import photo_file
from mmagent.realx_bench.practice.solver import AT_A_GLANCE
from mmagent.realx_bench.practice.splits import PHOTOS
from mmagent.stop import Stop, Stopped
from mmagent.tools.builtin import built_in_specs
from mmagent.training.data.questions import ordinary_question
from mmagent.trajectory import FILE_NAME, Trajectory
from mmagent.types import Progress, Step

log = logging.getLogger(__name__)

FORMAT = 1
RECORD = "rehearsal.json"

_QUESTIONS_A_VIEW = 4
_PHOTOS_RECORDED = 5000  # many more would make the record too large to read back
_LEFT_OUT = "left_out.txt"


def find_photos(folder: Path | None) -> list[Path]:
    """Those in `folder`, at any depth, or else the backgrounds of the practice set's training split."""
    if folder is None:
        return [photo_file(name) for name in PHOTOS["train"]]
    found = (path for path in folder.rglob("*") if path.suffix.lower() in SUFFIXES and path.is_file())
    photos = sorted(path for path in found if "/." not in f"/{path.relative_to(folder).as_posix()}")
    if not photos:
        raise InputError(f"--photos {folder}: not a folder with images in it")
    return photos


def rehearse(
    agent: Agent, photos: Sequence[Path], out: Path, count: int, stop: Stop, progress: Progress
) -> int:
    """Ask `count` questions with no tools, or the rest of them. Returns how many answers are kept."""
    plain = agent.with_tools([])
    with held(out / RECORD, FORMAT, "a rehearsal") as earlier:
        _claim(out, earlier, plain, photos)
        folders = [out / f"{number:05}" for number in range(count)]
        for number, folder in enumerate(folders):
            if not any((folder / name).exists() for name in (FILE_NAME, _LEFT_OUT)):
                _ask(plain, photos, number, folder, stop)
            progress("Asking", number + 1, count)
    return sum((folder / FILE_NAME).exists() for folder in folders)


def _claim(out: Path, earlier: Mapping[str, object], agent: Agent, photos: Sequence[Path]) -> None:
    sizes = [[photo.name, photo.stat().st_size] for photo in photos[:_PHOTOS_RECORDED]]
    record = {"format": FORMAT, "model": dict(agent.policy.fingerprint), "photos": sizes}
    if earlier and earlier != record:
        raise InputError(f"{out} holds a rehearsal with another model or other photos; choose another --out")
    write_json(out / RECORD, record)


def _ask(agent: Agent, photos: Sequence[Path], number: int, folder: Path, stop: Stop) -> None:
    view = number // _QUESTIONS_A_VIEW
    try:
        picture = _part_of(load_image(photos[view % len(photos)]), Random(f"view {view}"))
    except InputError as error:  # stopping would strand the work, which resumes only with the same photos
        log.warning("Question %d is left out: %s", number, error)
        write_atomically(folder / _LEFT_OUT, f"{error}\n")
        return
    question = ordinary_question(Random(f"question {number}"))
    _keep(agent.ask(question, [picture], stop=stop, task_id=f"ordinary-{number:05}"), folder)


def _part_of(photo: Picture, rng: Random) -> Picture:
    """So that a few photos make many different pictures."""
    width, height = (max(1, round(side * rng.uniform(0.55, 1))) for side in photo.size)
    left, top = rng.randint(0, photo.size[0] - width), rng.randint(0, photo.size[1] - height)
    part = photo.pixels.crop((left, top, left + width, top + height))
    return load_image(encode(ImageOps.mirror(part) if rng.random() < 0.5 else part, "JPEG"))


def _keep(trajectory: Trajectory, folder: Path) -> None:
    """As an agent that has every tool, and needs none, would have said it."""
    if trajectory.stop_reason == "cancelled":
        raise Stopped
    if trajectory.stop_reason == "error":
        raise ServiceError(trajectory.error or "the model failed")
    if trajectory.answer is None or len(trajectory.steps) > 1:
        write_atomically(folder / _LEFT_OUT, f"No whole answer in one turn to: {trajectory.question}\n")
        return
    thought = trajectory.steps[0].thought or AT_A_GLANCE
    step = Step(f"<think>{thought}</think><answer>{trajectory.answer}</answer>", thought=thought)
    replace(trajectory, steps=(step,), tools=built_in_specs()).save(folder)
