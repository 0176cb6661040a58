"""Replay one of the large model's episodes, and try every kind of draft at each of its steps."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from mmagent.images import Gallery
from mmagent.methods.speculation.checks import objection
from mmagent.methods.speculation.dualspec import DualSpec, read
from mmagent.methods.speculation.gate import Gate
from mmagent.methods.speculation.pair import PairedPolicy
from mmagent.methods.speculation.participant import Participant
from mmagent.methods.speculation.verifier import Verification
from mmagent.policy import ContextFullError, EpisodeState, Reply, Sampling
from mmagent.prompting.parser import parse_turn
from mmagent.prompting.prompts import Prompts
from mmagent.stop import Stop
from mmagent.trajectory import Trajectory
from mmagent.types import Action, Answer, Step

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ProbedEpisode:
    tokens: int
    agrees: bool
    """Its action is exactly the one that the large model took, with reasoning."""


@dataclass(frozen=True)
class StepProbe:
    tool: str
    """What the large model did: a tool's name, `answer` or `malformed`."""
    tokens: float
    """Its turn's share of the episode's tokens, by length."""
    small: ProbedEpisode
    quick: ProbedEpisode
    """The large model's draft without reasoning."""
    takes_quick: bool
    drafted: Verification | None
    """On the draft that DualSpec would choose; None if that would not reach the verifier."""
    good: Verification | None = None
    """On the large model's own step, if it led to a right answer."""
    planted: Verification | None = None
    """On a step from another task, put in its place."""


@dataclass(frozen=True)
class Probe:
    large_right: bool
    confidence: float | None
    """Of the small model's direct answer, if it gave one."""
    small_right: bool
    steps: tuple[StepProbe, ...]


@dataclass(frozen=True)
class Prober:
    pair: PairedPolicy
    dualspec: DualSpec
    stop: Stop

    def probe(
        self,
        episode: Trajectory,
        is_right: Callable[[str | None], bool],
        plant: Callable[[str], str | None],
    ) -> Probe:
        """Try drafts at each step of `episode`. `plant` gives a wrong turn to stand in for a right one."""
        large_right, steps = is_right(episode.answer), []
        confidence, answer = None, None
        characters = max(1, sum(len(step.text) for step in episode.steps))
        large, small = self.pair.participants()
        with large, small:
            try:
                for step, state in self._replay(episode, large, small):
                    sampling = self._sampling(state)
                    if not state.steps:
                        confidence, answer = self._direct_answer(small, sampling)
                    tokens = episode.usage.generated_tokens * len(step.text) / characters
                    probe = self._drafts(large, small, step, tokens, sampling)
                    steps.append(self._controls(probe, large, step, state, plant) if large_right else probe)
            except ContextFullError as error:
                log.warning("%s is left out from step %d on: %s", episode.task_id, len(steps) + 1, error)
        return Probe(large_right, confidence, answer is not None and is_right(answer), tuple(steps))

    def _replay(
        self, episode: Trajectory, large: Participant, small: Participant
    ) -> Iterator[tuple[Step, EpisodeState]]:
        """Yield each step, with both participants as they would be just before it."""
        prompts, images = Prompts(self.pair.large_profile, episode.tools, episode.images), Gallery()
        last_turn, shown = episode.harness.get("max_turns") == 1, episode.inputs
        opening = prompts.opening(episode.instructions)
        messages = [opening, prompts.question(episode.question, episode.inputs, last_turn)]
        for number, step in enumerate(episode.steps):
            for message in messages:
                large.observe(message)
                small.overhear(message)
            for image_id in shown:
                images.add(episode.images[image_id])
            earlier = episode.steps[:number]
            state = EpisodeState(episode.question, episode.inputs, images, episode.tools, earlier, last_turn)
            yield step, state
            large.credit(step.text)
            small.credit(step.text)
            if seen := step.observation:
                last_turn, shown = seen.last_turn, tuple(i for result in seen.results for i in result.images)
                messages = [prompts.observation(step.calls, seen.results, step.malformed, last_turn)]

    def _sampling(self, state: EpisodeState) -> Sampling:
        limit = self.pair.large_profile.max_turn_tokens
        return Sampling(limit, turn_end=lambda text: parse_turn(text, state.tools).end, state=state)

    def _direct_answer(self, small: Participant, sampling: Sampling) -> tuple[float | None, str | None]:
        with small.fork(self.stop) as fork:
            draft = Gate(threshold=0).draft(fork, sampling, self.stop)
        action = parse_turn(draft.text).action
        return draft.score, action.text if draft.accepted and isinstance(action, Answer) else None

    def _drafts(
        self, large: Participant, small: Participant, step: Step, tokens: float, sampling: Sampling
    ) -> StepProbe:
        state = sampling.state
        with small.fork(self.stop) as fork:
            reasoned = fork.write(sampling, self.stop)
        with large.fork(self.stop) as fork:
            quick = fork.write_at_once(sampling, self.stop)
        taken = parse_turn(step.text, state.tools).action
        takes_quick = self.dualspec.takes_quick_draft(read(reasoned, state), state)
        chosen = quick if takes_quick else reasoned
        refused = objection(read(chosen, state).action, state, self.dualspec.answers)

        def attempt(reply: Reply) -> ProbedEpisode:
            return ProbedEpisode(
                reply.generated_tokens, not step.malformed and read(reply, state).action == taken
            )

        verdict = None if refused else self._verdict(large, chosen.text)
        return StepProbe(kind_of(taken), tokens, attempt(reasoned), attempt(quick), takes_quick, verdict)

    def _controls(
        self,
        probe: StepProbe,
        large: Participant,
        step: Step,
        state: EpisodeState,
        plant: Callable[[str], str | None],
    ) -> StepProbe:
        erred = step.observation and step.observation.error
        unverified = objection(parse_turn(step.text, state.tools).action, state, self.dualspec.answers)
        if erred or unverified or (wrong := plant(step.text)) is None:
            return probe
        return replace(probe, good=self._verdict(large, step.text), planted=self._verdict(large, wrong))

    def _verdict(self, large: Participant, text: str) -> Verification:
        with large.fork(self.stop) as fork:
            fork.credit(text)
            return self.dualspec.verify(fork, self.stop)


def kind_of(action: Action) -> str:
    if isinstance(action, tuple):
        return action[0].name
    return "answer" if isinstance(action, Answer) else "malformed"
