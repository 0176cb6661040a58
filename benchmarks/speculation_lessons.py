"""Lessons for the speculation benchmark's verifier: a step, the verifier's question, and yes or no."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from mmagent.methods.speculation.calibration.examples import Attempt, Example, Labeller
from mmagent.methods.speculation.verifier import QUESTION
from mmagent.prompting.parser import parse_turn
from mmagent.prompting.profile import Profile
from mmagent.realx_bench import Run
from mmagent.realx_bench.datasets import Dataset
from mmagent.scoring import Scorer
from mmagent.trajectory import Exchange, Trajectory
from mmagent.types import Answer, Step, Usage


def wrong_steps(labeller: Labeller, shown: Attempt, drafted: Attempt) -> Iterator[Example]:
    """A wrong answer, and the calls on the way to it that the demonstration does not make."""
    episode = drafted.episode
    for step, state, action in labeller.verified(episode):
        index = len(state.steps)
        taken = [parse_turn(each.text, episode.tools).action for each in shown.episode.steps[index:]]
        if isinstance(action, Answer) or (shown.right and action not in taken):
            yield Example(episode, index, step.text, sound=False)


def lesson(example: Example) -> Trajectory:
    """Only the verdict is learnt."""
    episode, word = example.episode, "yes" if example.sound else "no"
    turn = parse_turn(example.text, episode.tools)
    calls = turn.action if isinstance(turn.action, tuple) else ()
    steps = (*episode.steps[: example.index], Step(example.text, None, turn.thought, calls))
    judged = Exchange(episode.question, None, "cancelled", steps, Usage(), episode.inputs, learn=False)
    verdict = Exchange(QUESTION, word, "answer", (Step(f"<think></think><answer>{word}</answer>"),), Usage())
    images = {image_id: episode.images[image_id] for image_id in judged.image_ids}
    return replace(episode, **vars(verdict), earlier=(judged,), images=images)


def write_lessons(demonstrations: Run, drafts: Run, tasks: Dataset, drafter: Profile, folder: Path) -> None:
    labeller, scorer = Labeller((demonstrations, drafts), drafter, answers=True), Scorer()
    for task, record, other in zip(tasks, demonstrations, drafts, strict=True):
        shown, drafted = Attempt.of(demonstrations, record), Attempt.of(drafts, other)

        def may_be_right(answer: str, task=task) -> bool:
            return scorer.score(task, answer).value in (1, None)

        examples = [] if drafted.right else list(wrong_steps(labeller, shown, drafted))
        examples += labeller.examples(record, shown, drafted, may_be_right)
        for number, example in enumerate(examples):
            lesson(example).save(folder / f"{record.position:06}-{number}")
