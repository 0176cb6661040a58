"""Sound steps from logged attempts, and wrong ones planted in their place. They test the verifier."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from random import Random

from mmagent.images import Gallery
from mmagent.methods.speculation.checks import objection
from mmagent.methods.speculation.dualspec import too_costly
from mmagent.policy import EpisodeState
from mmagent.prompting.parser import parse_turn
from mmagent.prompting.profile import Profile
from mmagent.realx_bench.records import Record
from mmagent.realx_bench.run import Run
from mmagent.trajectory import FILE_NAME, Trajectory, read_record
from mmagent.types import Action, Answer, Step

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
    sound: bool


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
        """Take the steps of an attempt that ended right, and plant a wrong one for each.

        The verifier meets drafts, so the large model's steps serve only where the drafts went wrong.
        """
        if not (drafted.right or large.right):
            return []
        episode = drafted.episode if drafted.right else large.episode
        tools, dice, found = drafted.episode.tools, Random(record.position), []
        taken = [
            parse_turn(step.text, tools).action for each in (large, drafted) for step in each.episode.steps
        ]
        for step, state, action in self.verified(episode):
            found.append(Example(episode, len(state.steps), step.text, sound=True))
            if text := self._plant(record, action, state, taken, dice, is_right):
                found.append(Example(episode, len(state.steps), text, sound=False))
        return found

    def verified(self, episode: Trajectory) -> Iterator[tuple[Step, EpisodeState, Action]]:
        """Yield the steps that DualSpec would put to the verifier, less those whose call failed."""
        for step, state in states(episode):
            action = parse_turn(step.text, episode.tools).action
            erred = step.observation and step.observation.error
            if not (erred or objection(action, state, self._answers) or too_costly(self._drafter, state)):
                yield step, state, action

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


def _tool(action: Action) -> str | None:
    return action[0].name if isinstance(action, tuple) else None
