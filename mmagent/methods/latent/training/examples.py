"""Demonstrations as token ids, with anchors around the words that are to become latent steps."""

from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from typing import Any, ClassVar

import pyarrow as pa
import torch

from mmagent.backends.local.tokens import TokenTrace
from mmagent.methods.latent.link import LinkConfig
from mmagent.methods.latent.recipe import LatentRecipe
from mmagent.methods.latent.training.convert import Sentence, mark, split
from mmagent.training.batches import collate, token_columns
from mmagent.training.sft.examples import ExampleWriter
from mmagent.training.sft.vision import FrozenVision

_ROWS_OF_LOGITS = 256


@dataclass(frozen=True)
class MixedWriter(ExampleWriter):
    recipe: LatentRecipe
    ids: LinkConfig
    vision: FrozenVision

    # The turns, as marked, are for people to read.
    schema: ClassVar[pa.Schema] = pa.schema([*ExampleWriter.schema, ("turns", pa.list_(pa.string()))])

    def columns(self, trace: TokenTrace, views: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        runs = [list(run) for _, run in groupby(range(len(trace.ids)), trace.sampled.__getitem__)]
        turns = [run[:-1] for run in runs[1::2]]  # without the token that ends each
        marked, mixed = self._marked(trace, views, turns), TokenTrace(images=trace.images)
        read_from = 0
        for places, text in zip(turns, marked, strict=True):
            mixed.read(trace.ids[read_from : places[0]])
            for token in [*self._encode(text), trace.ids[places[-1] + 1]]:
                mixed.write(token, 0.0)
            read_from = places[-1] + 2
        mixed.read(trace.ids[read_from:])
        return super().columns(mixed, views) | {"turns": marked}

    def _marked(
        self, trace: TokenTrace, views: Sequence[Mapping[str, Any]], turns: Sequence[Sequence[int]]
    ) -> list[str]:
        encoder, latent = self.encoder, self.recipe.latent
        texts = [encoder.decode([trace.ids[place] for place in places]) for places in turns]

        @cache
        def tokens(turn: int) -> tuple[list[int], torch.Tensor]:
            """Return where each token ends in the turn's text, and the base model's entropy at each."""
            offsets = encoder.tokenizer(texts[turn], add_special_tokens=False, return_offsets_mapping=True)
            return [end for _, end in offsets["offset_mapping"]], entropies(turns[turn])

        def entropy(sentence: Sentence) -> float:
            ends, values = tokens(sentence.turn)
            first, last = (bisect_right(ends, edge) for edge in (sentence.start, sentence.end - 1))
            return float(values[first : last + 1].mean())

        entropies = self._entropies(trace, views)
        least = latent.min_tokens
        return mark(texts, latent.hide, entropy, lambda words: len(encoder.encode(words)) >= least)

    def _entropies(
        self, trace: TokenTrace, views: Sequence[Mapping[str, Any]]
    ) -> Callable[[Sequence[int]], torch.Tensor]:
        """Return a function from places to entropies. It runs the model once, and only if it is called."""

        @cache
        def hidden() -> Any:
            row = token_columns(trace, self.model, self.family) | {"views": views}
            batch = collate([row], self.encoder.end_of_turn)
            return self.model.model(**self.vision.inputs(batch, self.model.device)).last_hidden_state[0]

        @torch.no_grad()
        def at(places: Sequence[int]) -> torch.Tensor:
            states = hidden()[[place - 1 for place in places]].split(_ROWS_OF_LOGITS)
            probabilities = (self.model.lm_head(chunk).float().softmax(-1) for chunk in states)
            return torch.cat([torch.special.entr(chunk).sum(-1) for chunk in probabilities])

        return at

    def _encode(self, turn: str) -> list[int]:
        """Return a marked turn's ids. Its pieces are tokenised apart, as decoding meets them."""
        ids = []
        for number, piece in enumerate(map(self.encoder.encode, split(turn))):
            ids += [self.ids.open_id, *piece, self.ids.close_id] if number % 2 else piece
        return ids
