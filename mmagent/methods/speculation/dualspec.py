"""DualSpec: the tool decides which model's draft to use, and the large model verifies it."""

import logging
from collections.abc import Callable, Generator
from contextlib import ExitStack
from dataclasses import dataclass, replace

from mmagent.methods.speculation.checks import objection
from mmagent.methods.speculation.draft import Draft
from mmagent.methods.speculation.pair import DRAFTER_FAILURES, failed_draft, in_full
from mmagent.methods.speculation.participant import Participant
from mmagent.methods.speculation.verifier import Verification
from mmagent.policy import ContextFullError, EpisodeState, Reply, Sampling
from mmagent.prompting.parser import ParsedTurn, parse_turn
from mmagent.prompting.profile import Profile
from mmagent.stop import Stop

log = logging.getLogger(__name__)


@dataclass
class DualSpec:
    verify: Callable[[Participant, Stop], Verification]
    threshold: float
    long_thought: int
    answers: bool
    """A drafted answer may be accepted, and not only a call."""
    survives_outages: bool = True

    lossless = False
    _warned = False

    def turn(
        self, large: Participant, small: Participant, sampling: Sampling, stop: Stop
    ) -> Generator[str, None, Reply]:
        state = sampling.state
        usable = self.answers or (state.tools and not state.last_turn)
        worth_drafting = usable and not too_costly(small.profile, state)
        drafts, accepted = self._speculate(large, small, sampling, stop) if worth_drafting else ([], None)
        if accepted is None:
            return (yield from in_full(large, small, drafts, sampling, stop))
        yield accepted.text
        return Reply(accepted.text, accepted.truncated, asides=tuple(drafts))

    def _takes_quick_draft(self, turn: ParsedTurn, state: EpisodeState) -> bool:
        """Whether the small model's `turn` gives way to the large model's draft without reasoning."""
        intuitive = {spec.name for spec in state.tools if spec.intuitive}
        return (
            isinstance(turn.action, tuple)
            and all(call.name in intuitive for call in turn.action)
            and len(turn.thought) < self.long_thought
        )

    def _speculate(
        self, large: Participant, small: Participant, sampling: Sampling, stop: Stop
    ) -> tuple[list[Draft], Reply | None]:
        """Return the drafts, and the last as a reply if it is accepted. Only then are the forks adopted."""
        state, drafts = sampling.state, []
        with ExitStack() as forks:
            try:
                small_fork = forks.enter_context(small.fork(stop))
                reply = small_fork.write(sampling, stop)
            except DRAFTER_FAILURES as failure:
                return [failed_draft(failure, self.survives_outages)], None
            large_fork = forks.enter_context(large.fork(stop))
            draft, turn = Draft(reply.text, "small", False, "intuitive"), read(reply, state)
            try:
                if self._takes_quick_draft(turn, state):
                    reply = large_fork.write_at_once(sampling, stop)
                    drafts.append(draft)
                    draft, turn = replace(draft, text=reply.text, author="large"), read(reply, state)
                else:
                    large_fork.credit(reply.text)
                draft = self._judge(draft, turn, large_fork, state, stop)
            except ContextFullError:  # its own turn, with no question after it, may still fit
                draft = replace(draft, reason="no_room")
            if draft.accepted:
                large.adopt(large_fork)
                if draft.author == "small":
                    small.adopt(small_fork)
                else:
                    small.credit(draft.text)
        return [*drafts, draft], reply if draft.accepted else None

    def _judge(
        self, draft: Draft, turn: ParsedTurn, large: Participant, state: EpisodeState, stop: Stop
    ) -> Draft:
        if reason := objection(turn.action, state, self.answers):
            return replace(draft, reason=reason)
        for call in turn.action if isinstance(turn.action, tuple) else ():
            state.expect(call)
        verdict = self.verify(large, stop)
        if verdict.score is None and not self._warned:
            self._warned = True
            log.warning(
                "The large model gave no log-probs for yes or no, or did not say either at once. Whenever "
                "that happens, a draft is accepted only if it writes yes, and the threshold has no effect."
            )
        accepted = verdict.passes(self.threshold)
        reason = "verified" if accepted else "doubted"
        return replace(draft, accepted=accepted, reason=reason, score=verdict.score, threshold=self.threshold)


def too_costly(drafter: Profile, state: EpisodeState) -> bool:
    """Whether the drafter would have to read a whole image in tiles, which costs more than a draft saves."""
    shown = [name for step in state.steps if step.observation for name in step.observation.images]
    pictures = [state.images[name] for name in shown if name in state.images]
    return drafter.tiling == "crops" and any(
        drafter.view(picture, state.images.get(picture.parent or "")).tiled for picture in pictures
    )


def read(reply: Reply, state: EpisodeState) -> ParsedTurn:
    return parse_turn(reply.text, state.tools, reply.truncated)
