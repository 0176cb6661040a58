"""Token traces as the model's inputs, for SFT and RL alike."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from mmagent.backends.local.families import Family
from mmagent.backends.local.tokens import TokenTrace

IGNORED = -100
# A CPU compiles its matrix kernels anew for each length, and GPUs like round ones too.
_LENGTH_STEP = 16


def token_columns(trace: TokenTrace, model: Any, family: Family) -> dict[str, Any]:
    """A row for `collate`, but for its `views`. Only the model's own tokens have labels."""
    positions = family.positions(model, torch.tensor([trace.ids]), trace.images)
    return {
        "input_ids": trace.ids,
        "labels": [token if own else IGNORED for token, own in zip(trace.ids, trace.sampled, strict=True)],
        "positions": positions.reshape(-1, len(trace.ids)).tolist(),  # [axes, length]
    }


def collate(rows: Sequence[Mapping[str, Any]], pad_id: int) -> dict[str, Any]:
    def padded(tensors: list[torch.Tensor], value: int) -> torch.Tensor:
        batch = torch.nn.utils.rnn.pad_sequence(tensors, batch_first=True, padding_value=value)
        after = (0, 0) * (batch.ndim - 2) + (0, -batch.shape[1] % _LENGTH_STEP)
        return torch.nn.functional.pad(batch, after, value=value)

    ids = [torch.tensor(row["input_ids"]) for row in rows]
    positions = padded([torch.tensor(row["positions"]).T for row in rows], 0).permute(2, 0, 1)
    return {
        "input_ids": padded(ids, pad_id),
        # No token looks ahead to the padding, and masking a lone row's would cost a GPU its flash attention.
        "attention_mask": padded([torch.ones_like(row) for row in ids], int(len(rows) == 1)),
        "labels": padded([torch.tensor(row["labels"]) for row in rows], IGNORED),
        "position_ids": positions.squeeze(0),  # [rows, length], or [3, rows, length] for Qwen
        "views": [view for row in rows for view in row["views"]],
    }


@contextmanager
def labelled_only(backbone: torch.nn.Module, labels: torch.Tensor) -> Iterator[torch.Tensor]:
    """Give the head only the positions that predict a label, as one row. Yields their `shift_labels`.

    Without Triton, TRL's head would score every token that the model merely read: a quarter of a CPU's step.
    """
    wanted = labels[:, 1:] != IGNORED
    with states_at(backbone, wanted.nonzero().T):
        yield labels[:, 1:][wanted][None]


@contextmanager
def states_at(backbone: torch.nn.Module, places: torch.Tensor) -> Iterator[None]:
    """Give the head only the states at `places` [2, count], which are rows and columns, as one row."""

    def select(module: object, inputs: object, output: Any) -> None:
        output.last_hidden_state = output.last_hidden_state[places[0], places[1]][None]

    with backbone.register_forward_hook(select):
        yield
