"""A scripted teacher that plays each task's solution through the real loop, sandbox and checks."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mmagent.agent import Agent
from mmagent.errors import InputError
from mmagent.images import load_image
from mmagent.policy import Message, View
from mmagent.prompting.profile import load_profile
from mmagent.realx_bench.datasets import Dataset
from mmagent.realx_bench.practice.script import ScriptPolicy, Turns, answer_turn, text_of
from mmagent.settings import Settings
from mmagent.tools.registry import make_tools
from mmagent.utils.config import read_config
from mmagent.utils.formats import validated
from mmagent.work.task import WorkTask
from mmagent.work.wording import briefing

SOLUTION = "solution.json"

_LOST = answer_turn("My solution does not go on from here.", "Cannot: this is not what I expected.")


@dataclass(frozen=True)
class _Solution:
    turns: tuple[str, ...]
    cells: dict[str, tuple[str, ...]]


class _Teacher:
    """A policy. Like a model, it knows a conversation only by its first question and that one's images."""

    fingerprint: Mapping[str, Any] = {"name": "work-solutions", "backend": "scripted"}

    def __init__(self, tasks: Iterable[WorkTask]) -> None:
        self._by_images: defaultdict[tuple[str, ...], dict[str, Sequence[str]]] = defaultdict(dict)
        for task in tasks:
            if not (file := task.file.with_name(SOLUTION)).is_file():
                raise InputError(f"{file}: --expert needs this file, which `data tasks --receipts` writes")
            solution = validated(_Solution, read_config(file), file)
            for index, stage in enumerate(task.stages):
                images = {name: load_image(task.image(name)).digest for name in stage.images}
                for question in stage.questions.values():
                    for name, digest in images.items():
                        self._by_images[digest,][question] = solution.cells.get(name, ())
                if not stage.questions:
                    self._by_images[tuple(images.values())][briefing(task, index)] = solution.turns
                    break

    def open(self) -> Any:
        turns: Iterator[str] | None = None

        def play(system: str, question: Message, seed: int | None) -> Turns[str]:
            nonlocal turns
            turns = turns or iter(self._find(question))
            for turn in turns:
                if turn.endswith("</answer>"):
                    return turn
                yield turn
            return _LOST

        return ScriptPolicy(play, self.fingerprint).open()

    def close(self) -> None:
        pass

    def _find(self, question: Message) -> Sequence[str]:
        images = tuple(part.picture.digest for part in question.parts if isinstance(part, View))
        text = text_of(question)
        return next((turns for asked, turns in self._by_images.get(images, {}).items() if asked in text), ())


def work_teacher(dataset: Dataset, settings: Settings) -> Agent:
    """Make an agent that does the tasks of `dataset` as their solutions say.

    Raises:
        InputError: A task has no solution, or a damaged one.
    """
    tasks = (row for row in dataset.rows() if isinstance(row, WorkTask))
    # The solutions' boxes are in this profile's units. Training converts them to the student's.
    return Agent(_Teacher(tasks), make_tools(settings), load_profile("compact"), settings)
