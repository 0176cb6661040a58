"""The losses of the three stages. Positions are picked by masks, so every tensor is in reading order."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from mmagent.backends.local.mode import substituted
from mmagent.methods.latent.link import HybridLink
from mmagent.training.batches import IGNORED
from mmagent.training.sft.vision import FrozenVision

Batch = Mapping[str, Any]

_SQUARED_ERROR_WEIGHT = 0.2
_ROWS_OF_LOGITS = 1024


@dataclass(frozen=True)
class Objective:
    model: Any
    """Without the wrappers of PEFT and DDP."""
    link: HybridLink
    vision: FrozenVision

    def embed(self, words: torch.Tensor) -> torch.Tensor:
        """Return the mean embedding of each slot's words, at their mean length: [slots, width]."""
        present = words != IGNORED
        rows = self.model.get_input_embeddings().weight[words * present].float() * present[..., None]
        length: torch.Tensor = rows.norm(dim=-1).sum(1) / present.sum(1)
        return functional.normalize(rows.sum(1), dim=-1) * length[:, None]

    def states(self, wrapped: Any, batch: Batch, slots: torch.Tensor) -> torch.Tensor:
        """Return the last layer's states [rows, length, width], with `slots` as inputs."""
        ids, config = batch["input_ids"], self.link.config
        kept: list[torch.Tensor] = []
        special = torch.isin(ids, ids.new_tensor([*config.anchor_ids, config.slot_id]))
        kinds = ids[special]
        anchors = self.link.input_anchors[(kinds == config.close_id).long()]
        vectors = anchors.masked_scatter((kinds == config.slot_id)[:, None], slots)
        inputs = self.vision.inputs(batch, ids.device)

        def keep(module: object, inputs: object, output: Any) -> None:
            kept.append(output.last_hidden_state)
            # DDP needs the whole model called, but not its head.
            output.last_hidden_state = output.last_hidden_state[:1, :1]

        with self.model.model.register_forward_hook(keep), substituted(self.model, special, vectors):
            wrapped(**inputs, shift_labels=ids[:1, :1], fused_lm_head=True)
        return kept[0]

    def latents(self, batch: Batch, states: torch.Tensor) -> torch.Tensor:
        """Return the vector that the link would feed each slot."""
        before_a_slot = batch["input_ids"][:, 1:] == self.link.config.slot_id
        latents: torch.Tensor = self.link(states[:, :-1][before_a_slot])
        return latents

    def pairs(self, batch: Batch, states: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Return the states that feed the link, the inputs that should follow, and which end a span."""
        following, config = batch["input_ids"][:, 1:], self.link.config
        feeds = (following == config.slot_id) | (following == config.close_id)
        ends = following[feeds] == config.close_id
        close = self.link.input_anchors[1].detach().expand(len(ends), -1)
        return states[:, :-1][feeds], close.masked_scatter(~ends[:, None], self.embed(batch["words"])), ends

    def link_loss(self, states: torch.Tensor, targets: torch.Tensor, ends: torch.Tensor) -> torch.Tensor:
        """Return the link's mean loss over all steps, plus its mean over those that end a span."""
        latents = self.link(states)
        losses = 1 - functional.cosine_similarity(latents, targets)
        losses = losses + _SQUARED_ERROR_WEIGHT * (latents - targets).square().mean(-1)
        loss: torch.Tensor = losses.sum() / max(1, len(losses)) + losses[ends].sum() / ends.sum().clamp(min=1)
        return loss

    def cross_entropy(
        self, batch: Batch, states: torch.Tensor, span_weight: float, close_weight: float
    ) -> torch.Tensor:
        """Return the weighted text loss. A slot's targets are its words, each with `span_weight`."""
        labels, words, config = batch["labels"][:, 1:], batch["words"], self.link.config
        scored = labels != IGNORED
        states, labels = states[:, :-1][scored], labels[scored]
        targets = functional.pad(labels[:, None], (0, words.shape[1] - 1), value=IGNORED)
        targets[labels == config.slot_id] = words
        weights = (targets != IGNORED).float()
        weights[labels == config.slot_id] *= span_weight
        weights[labels == config.close_id] *= close_weight
        # Logits are made again in the backward pass, so that only a few rows of them exist at a time.
        chunks = zip(*(each.split(_ROWS_OF_LOGITS) for each in (states, targets, weights)), strict=True)
        if len(states) <= _ROWS_OF_LOGITS:
            total = self._surprise(states, targets, weights)
        else:
            parts = [checkpoint(self._surprise, *chunk, use_reentrant=False) for chunk in chunks]
            total = torch.stack(parts).sum()
        return total / weights.sum().clamp(min=1)

    def _surprise(self, states: torch.Tensor, targets: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        head = self.model.lm_head
        logits = head(states.to(head.weight.dtype)).float()
        logits[:, self.link.config.anchor_ids] = states.float() @ self.link.head_anchors.T
        surprise: torch.Tensor = -(logits.log_softmax(-1).gather(1, targets.clamp(min=0)) * weights).sum()
        return surprise
