"""Work out how one task would end under each method at any threshold, and test the verifier on it."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from mmagent.methods.speculation.calibration.examples import Attempt, Example, states
from mmagent.methods.speculation.draft import Draft
from mmagent.methods.speculation.dualspec import DualSpec, read
from mmagent.methods.speculation.gate import Gate
from mmagent.methods.speculation.pair import PairedPolicy
from mmagent.methods.speculation.participant import Participant
from mmagent.methods.speculation.verifier import Verification
from mmagent.policy import ContextFullError, EpisodeState, Sampling
from mmagent.prompting.parser import parse_turn
from mmagent.prompting.prompts import Prompts
from mmagent.stop import Stop
from mmagent.trajectory import Trajectory
from mmagent.types import Answer, Step

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Trial:
    """One task under one method, with every draft that got a score accepted."""

    right: bool
    scores: tuple[float, ...] = ()
    right_if_rejected: tuple[bool, ...] = ()
    """For each score: how the task ends if that draft is the first to be rejected."""

    def at(self, threshold: float) -> tuple[int, bool]:
        """Return the drafts accepted before the first rejection, and whether the task ends right."""
        for accepted, score in enumerate(self.scores):
            if score < threshold:
                return accepted, self.right_if_rejected[accepted]
        return len(self.scores), self.right


@dataclass(frozen=True)
class Probe:
    large_right: bool
    gate: Trial
    dualspec: Trial
    sound: tuple[Verification, ...] = ()
    """On steps that led to a right answer."""
    planted: tuple[Verification, ...] = ()
    """On steps from other tasks, put in their place."""


@dataclass(frozen=True)
class Prober:
    pair: PairedPolicy
    dualspec: DualSpec
    stop: Stop

    def probe(
        self, large: Attempt, drafted: Attempt, examples: Sequence[Example], is_right: Callable[[str], bool]
    ) -> Probe:
        """`large` is the large model's own attempt, and `drafted` is DualSpec's with no draft doubted."""
        verdicts: dict[bool, list[Verification]] = {True: [], False: []}
        gate = dualspec = Trial(large.right)
        try:
            dualspec = self._dualspec(drafted, large.right, is_right)
            for episode in (drafted.episode, large.episode):
                own = [each for each in examples if each.episode is episode]
                for example, verdict in self._verdicts(episode, own):
                    verdicts[example.sound].append(verdict)
            gate = self._gate(large, is_right)
        except ContextFullError as error:
            log.warning("Item %.80s is left to the large model: %s", large.episode.task_id, error)
        return Probe(large.right, gate, dualspec, tuple(verdicts[True]), tuple(verdicts[False]))

    def _gate(self, large: Attempt, is_right: Callable[[str], bool]) -> Trial:
        for _, state, _, small in self._replay(large.episode):
            draft = Gate(threshold=0).draft(small, self._sampling(state), self.stop)
            action = parse_turn(draft.text).action
            if draft.score is not None and isinstance(action, Answer):
                return Trial(is_right(action.text), (draft.score,), (large.right,))
            break
        return Trial(large.right)

    def _dualspec(self, drafted: Attempt, large_right: bool, is_right: Callable[[str], bool]) -> Trial:
        """Have the large model redo each drafted step. If it makes a call, assume it ends as it did alone."""
        scores, redone = [], []
        for step, state, large, _ in self._replay(drafted.episode):
            drafts = (each for each in step.asides if isinstance(each, Draft) and each.accepted)
            if (score := next((each.score for each in drafts), None)) is None:
                continue
            action = None
            if state.steps:
                with large.fork(self.stop) as fork:
                    action = read(fork.write(self._sampling(state), self.stop), state).action
            scores.append(score)
            redone.append(is_right(action.text) if isinstance(action, Answer) else large_right)
        return Trial(drafted.right if scores else large_right, tuple(scores), tuple(redone))

    def _verdicts(
        self, episode: Trajectory, examples: Sequence[Example]
    ) -> Iterator[tuple[Example, Verification]]:
        for _, state, large, _ in self._replay(episode):
            for example in (each for each in examples if each.index == len(state.steps)):
                with large.fork(self.stop) as fork:
                    fork.credit(example.text)
                    yield example, self.dualspec.verify(fork, self.stop)

    def _replay(self, episode: Trajectory) -> Iterator[tuple[Step, EpisodeState, Participant, Participant]]:
        """Yield each step, with the large and the small model as they would be just before it."""
        prompts = Prompts(self.pair.large_profile, episode.tools, episode.images)
        messages = [prompts.opening(episode.instructions)]
        large, small = self.pair.participants()
        with large, small:
            for step, state in states(episode):
                if not state.steps:
                    messages.append(prompts.question(episode.question, episode.inputs, state.last_turn))
                for message in messages:
                    large.observe(message)
                    small.overhear(message)
                yield step, state, large, small
                large.credit(step.text)
                small.credit(step.text)
                if seen := step.observation:
                    messages = [prompts.observation(step.calls, seen.results, step.malformed, seen.last_turn)]

    def _sampling(self, state: EpisodeState) -> Sampling:
        limit = self.pair.large_profile.max_turn_tokens
        return Sampling(limit, turn_end=lambda text: parse_turn(text, state.tools).end, state=state)
