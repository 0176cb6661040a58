"""Initialise a new link for a model, so that a short run has little to unlearn."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch.nn.functional import normalize

from mmagent.errors import InputError
from mmagent.methods.latent.link import HybridLink, LinkConfig
from mmagent.methods.latent.training.batches import spans_of


def spare_ids(model: Any, tokenizer: Any) -> LinkConfig:
    """Find three unused token ids: SmolVLM reserves some, and Qwen's tables have rows to spare."""
    embeddings = model.get_input_embeddings().weight
    added = tokenizer.added_tokens_decoder
    spare = [index for index, token in added.items() if token.special and "reserved" in token.content]
    spare += range(len(tokenizer), len(embeddings))
    if len(spare) < 3:
        raise InputError("latent reasoning needs three unused rows in the model's embedding table")
    return LinkConfig(
        width=embeddings.shape[1],
        open_id=spare[-3],
        close_id=spare[-2],
        slot_id=spare[-1],
        tied=model.lm_head.weight is embeddings,
    )


@torch.no_grad()
def new_link(model: Any, config: LinkConfig, rows: Iterable[Sequence[int]], compress: int) -> HybridLink:
    """Make a link with the span bounds of `rows`. Each anchor starts near the tokens that it displaces."""
    lengths, neighbours = [], []
    for ids in rows:
        for span in spans_of(ids, config):
            lengths.append(len(span[::compress]))
            neighbours.append([[ids[span.start - 2], ids[span[-1]]], [ids[span.start], ids[span.stop + 1]]])
    if not lengths:
        raise InputError("no thought in the data went latent; raise latent.hide, or lower latent.min_tokens")
    link = HybridLink(replace(config, min_steps=min(lengths), max_steps=max(lengths)))
    embeddings, tokens = model.get_input_embeddings().weight, torch.tensor(neighbours[:1000])
    for side, table in enumerate((embeddings, model.lm_head.weight)[: len(link.anchors)]):
        near = table[tokens[:, side]].float().cpu()  # [spans, open and close, width]
        # The noise tells an anchor from those tokens, and from the other anchor.
        direction = normalize(near.mean(0), dim=-1) + normalize(torch.randn(2, config.width), dim=-1)
        link.anchors[side] = direction * near.norm(dim=-1).mean(0)[:, None]
    # At LayerNorm's usual gain of 1, latents would be many times the size of any embedding.
    link.norm.weight.fill_(embeddings[:: len(embeddings) // 1000 + 1].float().square().mean().sqrt().item())
    return link
