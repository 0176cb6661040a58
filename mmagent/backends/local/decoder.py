"""The model's forward passes: prefill one conversation, or take one step for all that are decoding."""

from collections import OrderedDict
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from transformers.cache_utils import Cache, DynamicCache

from mmagent.backends.local.cache import BatchCache, fork
from mmagent.backends.local.families import Family
from mmagent.backends.local.features import FeatureCache, encoder_outputs
from mmagent.backends.local.tokens import TokenTrace


@dataclass(eq=False)
class Row:
    """A conversation's trace, and how much of it the model has taken in."""

    trace: TokenTrace = field(default_factory=TokenTrace)
    cache: Cache | None = None
    """None before the first turn, and while the row is in the batch."""
    tokens_cached: int = 0
    images_cached: int = 0
    next_position: int = 0
    """Less than `tokens_cached` for Qwen, where an image's tokens share positions."""

    def forget(self) -> None:
        self.cache, self.tokens_cached, self.images_cached, self.next_position = None, 0, 0, 0


class Decoder:
    """For one thread only."""

    def __init__(self, model: Any, family: Family, prompts_kept: int = 2) -> None:
        self._model = model
        self._family = family
        self._prompts_kept = prompts_kept
        self.features = FeatureCache(model)
        self.rows: list[Row] = []
        self._batch = BatchCache()
        self._recent_prompts: OrderedDict[object, tuple[Row, torch.Tensor]] = OrderedDict()

    def prefill(self, row: Row) -> torch.Tensor:
        """Take in the rest of the row's trace, and return the logits [1, vocabulary] that follow it."""
        if row.tokens_cached:
            return self._extend(row)
        # Several samples of one question start from one pass over it.
        key = (tuple(row.trace.ids), tuple(image.key for image in row.trace.images))
        if key not in self._recent_prompts:
            first = Row(row.trace)
            logits = self._extend(first)
            self._recent_prompts[key] = (replace(first, trace=TokenTrace()), logits)
            if len(self._recent_prompts) > self._prompts_kept:
                self._recent_prompts.popitem(last=False)
        shared, logits = self._recent_prompts[key]
        assert shared.cache is not None
        vars(row).update(vars(shared), trace=row.trace, cache=fork(shared.cache))
        return logits

    def join(self, row: Row) -> None:
        assert row.cache is not None
        self._batch.join(row.cache, row.tokens_cached)
        self.rows.append(row)
        row.cache = None

    def leave(self, row: Row) -> None:
        index = self.rows.index(row)
        row.cache = self._batch.leave(index)
        self.rows[index] = self.rows[-1]
        self.rows.pop()

    def step(self) -> torch.Tensor:
        """Feed each row's last token, and return logits [rows, vocabulary]."""
        device = self._model.device
        logits = self._forward(
            input_ids=torch.tensor([row.trace.ids[-1:] for row in self.rows], device=device),
            position_ids=torch.tensor([[row.next_position] for row in self.rows], device=device),
            attention_mask=self._batch.begin_step(device, self._model.dtype),
            cache=self._batch,
        )
        for row in self.rows:
            row.tokens_cached += 1
            row.next_position += 1
        return logits

    def abandon_batch(self) -> None:
        """After a failed pass, its caches are in an unknown state. The traces can rebuild them."""
        for row in self.rows:
            row.forget()
        self.rows, self._batch = [], BatchCache()

    def _extend(self, row: Row) -> torch.Tensor:
        ids = torch.tensor([row.trace.ids[row.tokens_cached :]])
        images = row.trace.images[row.images_cached :]
        # Always explicit: left alone, Qwen keeps its offset on the model, where conversations would mix.
        positions = self._family.positions(self._model, ids, images) + row.next_position
        if row.cache is None:
            row.cache = DynamicCache(config=self._model.config)
        logits = self._forward(
            input_ids=ids.to(self._model.device),
            position_ids=positions.to(self._model.device),
            mm_encoder_outputs=encoder_outputs([self.features.get(image) for image in images]),
            cache=row.cache,
        )
        row.tokens_cached, row.images_cached = len(row.trace.ids), len(row.trace.images)
        row.next_position = int(positions.max()) + 1
        return logits

    def _forward(self, **inputs: Any) -> torch.Tensor:
        hidden = self._model.model(**inputs, use_cache=True).last_hidden_state
        logits: torch.Tensor = self._model.lm_head(hidden[:, -1])
        return logits
