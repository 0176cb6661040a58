"""A large and a small model behind one `Policy`. A `Strategy` decides who writes each turn."""

import logging
from collections.abc import Generator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Protocol

from mmagent.backends.choose import as_partner
from mmagent.errors import ServiceError
from mmagent.methods.speculation.draft import Draft
from mmagent.methods.speculation.participant import Participant
from mmagent.policy import ContextFullError, Message, Policy, Reply, Sampling
from mmagent.prompting.profile import Profile
from mmagent.stop import Stop
from mmagent.utils.files import clean

log = logging.getLogger(__name__)

DRAFTER_FAILURES = (ServiceError, ContextFullError)
"""The large model goes on alone after these, and the trace says so."""


class Strategy(Protocol):
    @property
    def lossless(self) -> bool:
        """Whether the turns are always those that the large model would write alone."""

    def turn(
        self, large: Participant, small: Participant, sampling: Sampling, stop: Stop
    ) -> Generator[str, None, Reply]:
        """Add the turn to both participants' histories, and return it annotated with its drafts."""


@dataclass(frozen=True)
class PairedPolicy:
    large: Policy
    small: Policy
    large_profile: Profile
    small_profile: Profile
    strategy: Strategy
    fingerprint: Mapping[str, Any]

    def open(self) -> "_Conversation":
        return _Conversation(self.strategy, *self.participants())

    def participants(self) -> tuple[Participant, Participant]:
        large = Participant(self.large.open(), self.large_profile)
        return large, Participant(self.small.open(), self.small_profile, is_drafter=True)

    def close(self) -> None:
        self.large.close()
        self.small.close()


def in_full(
    large: Participant, small: Participant, drafts: list[Draft], sampling: Sampling, stop: Stop
) -> Generator[str, None, Reply]:
    """Have the large model write the turn just as it would alone, and attach the rejected drafts."""
    reply = yield from large.sample(sampling, stop)
    small.credit(reply.text)
    return replace(reply, asides=(*drafts, *reply.asides))


def failed_draft(failure: Exception, survives_outages: bool = True) -> Draft:
    """A calibration does not survive them: an outage would pass for a drafter that never helps."""
    message = as_partner(str(failure), "draft")
    if isinstance(failure, ServiceError) and not survives_outages:
        failure.args = (message,)
        raise failure
    log.warning("The drafter failed, so the large model takes this turn alone: %s", message)
    return Draft(message, "small", False, "failed")


@dataclass
class _Conversation:
    strategy: Strategy
    large: Participant
    small: Participant

    def observe(self, message: Message) -> None:
        self.large.observe(message)
        self.small.overhear(message)

    def sample(self, sampling: Sampling, stop: Stop) -> Generator[str, None, Reply]:
        reply = yield from self.strategy.turn(self.large, self.small, sampling, stop)
        return self._with_costs(reply)

    def recite(self, text: str, stop: Stop) -> Reply:
        self.large.credit(text)
        self.small.credit(text)
        return Reply(text)

    def fork(self) -> "_Conversation":
        return _Conversation(self.strategy, self.large.copy(), self.small.copy())

    def close(self) -> None:
        self.large.close()
        self.small.close()

    def _with_costs(self, reply: Reply) -> Reply:
        small: dict[str, Any] = dict(self.small.meter)
        # Tokens count against the budget, and a lossless strategy must not change when that runs out.
        self.large.meter.update({} if self.strategy.lossless else small)
        total: dict[str, Any] = {name: self.large.meter[name] for name in reply.cost}
        self.large.meter.clear()
        self.small.meter.clear()

        def for_the_record(draft: Draft) -> Draft:
            return replace(draft, text=clean(draft.text), **(small if draft.author == "small" else {}))

        notes = (for_the_record(each) if isinstance(each, Draft) else each for each in reply.asides)
        return replace(reply, **total, asides=tuple(notes))
