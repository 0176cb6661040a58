"""Batches in which each span's words have become latent steps, at the compression of the moment."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import torch

from mmagent.methods.latent.link import LinkConfig
from mmagent.training.batches import IGNORED, collate

Row = Mapping[str, Any]


def spans_of(ids: Sequence[int], config: LinkConfig) -> list[range]:
    """Return the places of each span's words, without its anchors."""
    anchors = [place for place, token in enumerate(ids) if token in (config.open_id, config.close_id)]
    return [range(opened + 1, closed) for opened, closed in zip(anchors[::2], anchors[1::2], strict=True)]


@dataclass(frozen=True)
class MarkedRows:
    """A batch's rows, with words between their anchors.

    The trainer compresses them itself, since the data loader runs ahead of the step.
    """

    rows: Sequence[Row]
    config: LinkConfig
    pad_id: int

    def compressed(self, size: int) -> dict[str, Any]:
        """Collate the rows with a slot for each `size` words, which are under `words` as [slots, size]."""
        rows, steps = zip(*(self._with_slots(row, size) for row in self.rows), strict=True)
        words = [[*step, *[IGNORED] * (size - len(step))] for row in steps for step in row]
        batch = collate(rows, self.pad_id)
        return batch | {"words": torch.tensor(words, dtype=torch.long).view(-1, size)}

    def _with_slots(self, row: Row, size: int) -> tuple[Row, list[list[int]]]:
        ids, labels, steps = list(row["input_ids"]), list(row["labels"]), []
        is_dropped = [False] * len(ids)
        for span in spans_of(ids, self.config):
            for first in span[::size]:
                end = min(first + size, span.stop)
                steps.append(ids[first:end])
                ids[first] = labels[first] = self.config.slot_id
                is_dropped[first + 1 : end] = [True] * (end - first - 1)
        kept = [place for place, dropped in enumerate(is_dropped) if not dropped]
        shifts = list(accumulate(is_dropped))  # a word takes one position on every axis
        return {
            "input_ids": [ids[place] for place in kept],
            "labels": [labels[place] for place in kept],
            "positions": [[axis[place] - shifts[place] for place in kept] for axis in row["positions"]],
            "views": row["views"],
        }, steps


def collate_marked(rows: Sequence[Row], config: LinkConfig, pad_id: int) -> dict[str, Any]:
    """Collate rows as SFT does, for the trainer's counts of rows and tokens, and keep them under `marked`."""
    return collate(rows, pad_id) | {"marked": MarkedRows(rows, config, pad_id)}
