"""Sound and unsound steps, from logged attempts and planted ones. They test the verifier, and teach it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random
from typing import Literal

from mmagent.images import Gallery
from mmagent.methods.speculation.checks import objection
from mmagent.methods.speculation.dualspec import too_costly
from mmagent.methods.speculation.verifier import QUESTION
from mmagent.policy import EpisodeState
from mmagent.prompting.parser import parse_turn
from mmagent.prompting.profile import Profile
from mmagent.realx_bench.records import Record
from mmagent.realx_bench.run import Run
from mmagent.trajectory import FILE_NAME, Exchange, Trajectory, read_record
from mmagent.types import Action, Answer, Step, Usage

# Another task's answer may be right here too, and asking a judge is not free.
_TURNS_SEARCHED, _ANSWERS_TRIED = 200, 5


@dataclass(frozen=True)
class Attempt:
    episode: Trajectory
    right: bool

    @staticmethod
    def of(run: Run, record: Record) -> "Attempt":
        return Attempt(Trajectory.load(run.folder / record.folder), record.correct)


@dataclass(frozen=True)
class Example:
    """A turn in the place of step `index` of `episode`."""

    episode: Trajectory
    index: int
    text: str
    kind: Literal["sound", "wrong", "planted"]


class Labeller:
    def __init__(self, runs: Sequence[Run], drafter: Profile, answers: bool) -> None:
        """`runs` are of the same tasks, and supply the turns to plant. `answers` is `--draft-answers`."""
        self._drafter, self._answers = drafter, answers
        self._turns: list[tuple[int, tuple[str, ...], str]] = [
            (record.position, record.tags, step["text"])
            for run in runs
            for record in run
            if not record.error
            for step in read_record(run.folder / record.folder / FILE_NAME)["steps"]
        ]

    def examples(
        self, record: Record, large: Attempt, drafted: Attempt, is_right: Callable[[str], bool]
    ) -> list[Example]:
        """Label the steps that DualSpec would verify by how their attempt ended, and plant wrong ones.

        The verifier meets drafts, so the large model's steps serve only where the drafts went wrong.
        """
        attempts = [drafted] if drafted.right or not large.right else [drafted, large]
        tools, dice, found = drafted.episode.tools, Random(record.position), []
        taken = [
            parse_turn(step.text, tools).action for each in (large, drafted) for step in each.episode.steps
        ]
        for attempt in attempts:
            for step, state in states(attempt.episode):
                action, index = parse_turn(step.text, tools).action, len(state.steps)
                erred = step.observation and step.observation.error
                if erred or objection(action, state, self._answers) or too_costly(self._drafter, state):
                    continue
                if attempt.right:
                    found.append(Example(attempt.episode, index, step.text, "sound"))
                    if text := self._plant(record, action, state, taken, dice, is_right):
                        found.append(Example(attempt.episode, index, text, "planted"))
                elif isinstance(action, Answer) or (large.right and not _takes(large, index, action)):
                    found.append(Example(attempt.episode, index, step.text, "wrong"))
        return found

    def _plant(
        self,
        record: Record,
        sound: Action,
        state: EpisodeState,
        taken: Sequence[Action],
        dice: Random,
        is_right: Callable[[str], bool],
    ) -> str | None:
        """Pick a turn that this task never took. The same tool and the same tags make it harder to spot."""
        candidates = []
        for position, tags, text in dice.sample(self._turns, min(len(self._turns), _TURNS_SEARCHED)):
            action = parse_turn(text, state.tools).action
            alike = isinstance(action, Answer) == isinstance(sound, Answer)
            new = position != record.position and action not in taken
            if alike and new and not objection(action, state, self._answers):
                candidates.append(((_tool(action) != _tool(sound), tags != record.tags), text, action))
        for _, text, action in sorted(candidates, key=lambda each: each[0])[:_ANSWERS_TRIED]:
            if not (isinstance(action, Answer) and is_right(action.text)):
                return text
        return None


def states(episode: Trajectory) -> Iterator[tuple[Step, EpisodeState]]:
    """Yield each step, with the episode as it stood just before it."""
    images, last_turn, shown = Gallery(), episode.harness.get("max_turns") == 1, episode.inputs
    for number, step in enumerate(episode.steps):
        for picture in (episode.images[image_id] for image_id in shown):
            images.add(picture, picture.parent, picture.box)
        earlier = episode.steps[:number]
        yield step, EpisodeState(episode.question, episode.inputs, images, episode.tools, earlier, last_turn)
        if seen := step.observation:
            last_turn, shown = seen.last_turn, tuple(i for result in seen.results for i in result.images)


def save_lessons(examples: Sequence[Example], profile: Profile, folder: Path, position: int) -> None:
    """Save one task's examples as demonstrations, in which only the verdict is learnt."""
    tag = profile.thought_tag
    for number, example in enumerate(examples):
        episode, word = example.episode, "yes" if example.kind == "sound" else "no"
        turn = parse_turn(example.text, episode.tools)
        calls = turn.action if isinstance(turn.action, tuple) else ()
        steps = (*episode.steps[: example.index], Step(example.text, None, turn.thought, calls))
        judged = Exchange(episode.question, None, "cancelled", steps, Usage(), episode.inputs, learn=False)
        verdict = Exchange(
            QUESTION, word, "answer", (Step(f"<{tag}></{tag}><answer>{word}</answer>"),), Usage()
        )
        images = {image_id: episode.images[image_id] for image_id in judged.image_ids}
        lesson = replace(episode, **vars(verdict), earlier=(judged,), images=images)
        lesson.save(folder / f"{position:06}-{number}")


def _takes(attempt: Attempt, index: int, action: Action) -> bool:
    episode = attempt.episode
    return any(parse_turn(step.text, episode.tools).action == action for step in episode.steps[index:])


def _tool(action: Action) -> str | None:
    return action[0].name if isinstance(action, tuple) else None
