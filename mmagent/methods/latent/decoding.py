"""Latent reasoning as a mode of decoding. Between the anchors, each step's input is made by the link.

A span keeps no state of its own: a trace that ends in the opening anchor or in a slot is inside one.
"""

import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any

import torch
from torch.nn.functional import linear, normalize

from mmagent.backends.choose import mode_needed
from mmagent.backends.local.mode import ModeSetup
from mmagent.backends.local.tokens import TokenTrace
from mmagent.errors import InputError
from mmagent.methods.latent import LatentReasoning
from mmagent.methods.latent.link import CONFIG, Donor, HybridLink, load_donors
from mmagent.methods.latent.span import CLOSE, OPEN, Exit, LatentSpan
from mmagent.prompting.parser import is_thinking
from mmagent.settings import Settings, flag_of


def find_latent(settings: Settings, folders: Sequence[Path]) -> ModeSetup | None:
    """Set up latent decoding from the first of `folders` that has a link. Return None if none has."""
    options = LatentReasoning.of(settings)
    # Any of its files is enough, so that a copy which lacks another is refused, and not run as text.
    folder = next((each for each in folders if mode_needed(each) == options.name), None)
    if folder is None:
        if flags := [flag_of(name) for name in settings.changed(vars(options))]:
            raise InputError(f"{flags[0]}: {folders[0]} has no {CONFIG}; `mmagent train latent` makes one")
        return None
    link = HybridLink.load(folder).requires_grad_(False)
    most = options.latent_max or max(link.config.max_steps, options.latent_min or 1)
    least = options.latent_min or min(link.config.min_steps, most)
    if least > most:
        raise InputError(f"--latent-min: {least} is more than --latent-max, which is {most}")
    donors = load_donors(folder, link.config.width) if options.intervene in ("swap", "mean") else ()
    rules = SpanRules(options.latent_exit or "cosine", least, most, options.intervene)
    start = partial(LatentMode, link, rules, donors)
    return ModeSetup(options.name, folder, asdict(rules), link.install, start)


@dataclass(frozen=True)
class SpanRules:
    exit: str
    min_steps: int
    max_steps: int
    intervene: str | None


class LatentMode:
    """The `DecodingMode` in which a link makes each input from the last hidden state."""

    @torch.no_grad()
    def __init__(
        self, link: HybridLink, rules: SpanRules, donors: Sequence[Donor], model: Any, banned: torch.Tensor
    ) -> None:
        self._rules, self._head, self._banned = rules, model.lm_head, banned
        self._link, self.ids, self.slot_id = link.to(model.device), link.config, link.config.slot_id
        self.words: Mapping[int, str] = {self.ids.open_id: OPEN, self.ids.close_id: CLOSE, self.slot_id: ""}
        self.rewrites_trace = rules.intervene == "shuffle"
        self._table = model.get_input_embeddings().weight
        self._lengths = torch.linalg.vector_norm(self._table, dim=-1).float().clamp(min=1e-6)
        self._donors = [Donor(words, latents.to(model.device)) for words, latents in donors]
        self._mean = torch.cat([each.latents for each in self._donors]).mean(0) if self._donors else None

    def is_active(self, trace: TokenTrace) -> bool:
        return trace.ids[-1] in (self.ids.open_id, self.ids.slot_id)

    def bans(self, turns: Sequence[str]) -> torch.Tensor:
        """Ban the opening anchor too, except in turns that are inside a thought."""
        banned = self._banned.repeat(len(turns), 1)
        if self._rules.intervene != "ban":
            banned[list(map(is_thinking, turns)), self.ids.open_id] = False
        return banned

    def advance(self, traces: Sequence[TokenTrace], states: torch.Tensor) -> list[Exit | None]:
        """Append to each trace a latent step, or the closing anchor. Returns why, where a span ended."""
        latents, rules = self._link(states), self._rules
        scores = self._head(states).float() if rules.exit == "head" else self._cosines(latents)
        closing = scores[:, self.ids.close_id] > scores.masked_fill(self._banned, -torch.inf).amax(-1)
        if rules.intervene == "snap":
            latents = self._table[self._nearest(latents)[1]].float()
        elif rules.intervene == "mean" and self._mean is not None:
            latents = self._mean.expand_as(latents)
        return [self._extend(*each) for each in zip(traces, latents, closing.tolist(), strict=True)]

    @torch.inference_mode()
    def annotate(
        self, trace: TokenTrace, start: int, endings: Sequence[Exit], decode: Callable[[Sequence[int]], str]
    ) -> tuple[LatentSpan, ...]:
        """Describe each span from `start` on, by the tokens nearest to what the model was fed."""
        spans, exits = [], iter(endings)
        openings = [place for place in range(start, len(trace.ids)) if trace.ids[place] == self.ids.open_id]
        for opened in openings:
            places = list(takewhile(trace.embeddings.__contains__, range(opened + 1, len(trace.ids))))
            reading, similarity = "", 0.0
            if places:
                cosines, tokens = self._nearest(torch.stack([trace.embeddings[place] for place in places]))
                reading, similarity = decode(tokens.tolist()), round(float(cosines.mean()), 3)
            ending: Exit = next(exits, "cut_off")
            donor, intervention = self._donor(trace, opened + 1), self._rules.intervene
            if intervention == "swap" and not donor:
                intervention = None
            words = donor.words if donor else None
            spans.append(LatentSpan(reading, len(places), ending, similarity, intervention, words))
        return tuple(spans)

    def _extend(self, trace: TokenTrace, latent: torch.Tensor, wants_to_close: bool) -> Exit | None:
        rules, end = self._rules, len(trace.ids)
        start = next(place for place in range(end, 0, -1) if trace.ids[place - 1] == self.ids.open_id)
        steps, most = end - start, rules.max_steps
        if donor := self._donor(trace, start):
            given = donor.latents
            latent, most, wants_to_close = given[steps % len(given)], min(most, len(given)), False
        natural = wants_to_close and steps >= rules.min_steps
        if not natural and steps < most:
            trace.feed(self.ids.slot_id, latent)
            return None
        if rules.intervene == "shuffle":
            # Each step takes the place of the next in a random order, so that none stays where it was.
            order = _dice(trace, start).sample(range(start, end), steps)
            trace.embeddings |= {to: trace.embeddings[order[index - 1]] for index, to in enumerate(order)}
        trace.read([self.ids.close_id])
        return "natural" if natural else "forced"

    def _donor(self, trace: TokenTrace, start: int) -> Donor | None:
        """Donors are first spans. In a later one's place they would do harm even if they said nothing."""
        if self._rules.intervene != "swap" or self.ids.close_id in trace.ids[:start]:
            return None
        return _dice(trace, start).choice(self._donors)

    def _cosines(self, latents: torch.Tensor) -> torch.Tensor:
        directions = normalize(latents, dim=-1).to(self._table.dtype)
        cosines: torch.Tensor = linear(directions, self._table).float() / self._lengths
        return cosines

    def _nearest(self, latents: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the cosine and the id of the nearest token that text could hold."""
        cosines, tokens = self._cosines(latents).masked_fill(self._banned, -torch.inf).max(-1)
        return cosines, tokens


def _dice(trace: TokenTrace, start: int) -> random.Random:
    """Return a generator seeded by the span's context, so that it is the same in any batch or run."""
    return random.Random(f"{trace.ids[:start]} {[image.key for image in trace.images]}")
