"""The answer gate: a small model that is sure answers alone, and the large one reads nothing."""

import logging
import math
import re
from collections.abc import Generator
from dataclasses import dataclass, replace

from mmagent.methods.speculation.draft import Draft
from mmagent.methods.speculation.pair import DRAFTER_FAILURES, failed_draft, in_full
from mmagent.methods.speculation.participant import Participant
from mmagent.policy import Reply, Sampling
from mmagent.prompting.parser import parse_turn
from mmagent.stop import Stop
from mmagent.types import Answer

log = logging.getLogger(__name__)

_CALL_OPENING = re.compile("<tool_call>|<code>")


@dataclass
class Gate:
    threshold: float
    survives_outages: bool = True

    lossless = False
    _warned = False

    def turn(
        self, large: Participant, small: Participant, sampling: Sampling, stop: Stop
    ) -> Generator[str, None, Reply]:
        drafts = [] if sampling.state.steps else [self._try(small, sampling, stop)]
        if not (drafts and drafts[0].accepted):
            return (yield from in_full(large, small, drafts, sampling, stop))
        large.credit(drafts[0].text)
        yield drafts[0].text
        return Reply(drafts[0].text, asides=tuple(drafts))

    def draft(self, small: Participant, sampling: Sampling, stop: Stop) -> Draft:
        """Draft an answer with no reasoning, since one that is copied from a thought always looks certain."""

        def turn_end(text: str) -> int | None:
            call = _CALL_OPENING.search(text)  # the rest of a call would be thrown away
            return call.end() if call else sampling.turn_end(text)

        greedy = replace(sampling, temperature=0, presence_penalty=0, repetition_penalty=1)
        reply = small.write_at_once(replace(greedy, alternatives=1, turn_end=turn_end), stop)
        if _CALL_OPENING.search(reply.text):
            return Draft(reply.text, "small", False, "tools")
        action = parse_turn(reply.text, sampling.state.tools, reply.truncated).action
        if not isinstance(action, Answer):
            return Draft(reply.text, "small", False, "malformed")
        least = min((step[0][1] for step in reply.alternatives), default=None)
        confidence = None if least is None or reply.lacks_log_probs else math.exp(least)
        sure = confidence is not None and confidence >= self.threshold
        return Draft(reply.text, "small", sure, "confident" if sure else "unsure", confidence, self.threshold)

    def _try(self, small: Participant, sampling: Sampling, stop: Stop) -> Draft:
        try:
            with small.fork(stop) as fork:
                draft = self.draft(fork, sampling, stop)
                if draft.accepted:
                    small.adopt(fork)
        except DRAFTER_FAILURES as failure:
            return failed_draft(failure, self.survives_outages)
        if draft.reason == "unsure" and draft.score is None and not self._warned:
            self._warned = True
            log.warning("The drafter gives no log-probs for some or all tokens, so the large model answers.")
        return draft
