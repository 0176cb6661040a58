"""Pack episodes that begin alike into one row, so that a learning pass reads their common part once.

A group's episodes often make the same crop, and differ only in their last few tokens.
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import torch

from mmagent.training.batches import IGNORED, collate

Row = Mapping[str, Any]

# A tree needs a full mask, which past this length costs more than sharing saves.
MAX_TREE_TOKENS = 2048


class PrefixTree:
    """Rows as a trie whose tokens lie in one sequence, each after its ancestors."""

    def __init__(self) -> None:
        self.paths: dict[int, list[int]] = {}
        """By a member's number: where each of its tokens lies."""
        self._places: dict[tuple[int, object], int] = {}
        """By a token's parent and key."""
        self._ids: list[int] = []
        self._positions: list[tuple[int, ...]] = []
        self._views: list[torch.Tensor] = []

    def __len__(self) -> int:
        return len(self._ids)

    def common_path(self, keys: Sequence[object]) -> list[int]:
        path = [-1]
        for key in keys:
            if (place := self._places.get((path[-1], key))) is None:
                break
            path.append(place)
        return path[1:]

    def add(self, number: int, row: Row, keys: Sequence[object]) -> None:
        self.paths[number] = path = self.common_path(keys)
        shared = len(path)
        for key in keys[shared:]:
            place = self._places[path[-1] if path else -1, key] = len(self._places)
            path.append(place)
        self._ids += row["input_ids"][shared:]
        self._positions += list(zip(*row["positions"], strict=True))[shared:]
        new = set(keys[shared:])
        self._views += [view for index, view in enumerate(row["views"]) if (index, id(view)) in new]

    def as_row(self) -> Row:
        positions = list(zip(*self._positions, strict=True))
        return {"input_ids": self._ids, "labels": self._ids, "positions": positions, "views": self._views}


def tree_room(rows: Sequence[Row]) -> int:
    """Return the most tokens for a tree of these rows: twice the longest, so that memory stays in proportion.

    It is 0 if one is too long, since a mask would cover that one too.
    """
    longest = max((len(row["input_ids"]) for row in rows), default=0)
    return min(2 * longest, MAX_TREE_TOKENS) if longest <= MAX_TREE_TOKENS else 0


def grow_trees(rows: Sequence[Row], image_token: int, room: int) -> list[PrefixTree]:
    """Put each row in the first tree that holds half of it and stays within `room`, or else in a new one."""
    trees: list[PrefixTree] = []
    for number, row in enumerate(rows):
        keys = _keys(row, image_token)
        for tree in trees if room else ():
            new = len(keys) - len(tree.common_path(keys))
            if 2 * new <= len(keys) and len(tree) + new <= room:
                break
        else:
            trees.append(tree := PrefixTree())
        tree.add(number, row, keys)
    return trees


def _keys(row: Row, image_token: int) -> list[object]:
    """Return what makes each token the same as another. All images have one id, so theirs is the view."""
    views = ((index, id(view)) for index, view in enumerate(row["views"]) for _ in range(view.shape[1]))
    return [next(views) if token == image_token else token for token in row["input_ids"]]


def spread(trees: Sequence[PrefixTree], passes: int) -> list[list[int]]:
    """Return the members for each of `passes`, with trees of like length together. Some may get none."""
    ordered = sorted(trees, key=len)
    edges = [len(trees) * number // passes for number in range(passes + 1)]
    return [
        sorted(each for tree in ordered[start:end] for each in tree.paths) for start, end in pairwise(edges)
    ]


def collate_trees(
    trees: Sequence[PrefixTree], rows: Sequence[Row], pad_id: int, dtype: torch.dtype
) -> tuple[dict[str, Any], torch.Tensor, torch.Tensor]:
    """Return the model's inputs, and for each label of `rows` in turn, the place that predicts it and itself.

    The places are [2, labels]: a row of the inputs, and a column.
    """
    inputs = collate([tree.as_row() for tree in trees], pad_id)
    members = sorted((each, at, path) for at, tree in enumerate(trees) for each, path in tree.paths.items())
    found = [
        (at, place, label)
        for number, at, path in members
        for place, label in zip(path, rows[number]["labels"][1:], strict=False)
        if label != IGNORED
    ]
    if len(trees) < len(rows):
        length = inputs["input_ids"].shape[1]
        related = torch.eye(length, dtype=torch.bool).repeat(len(trees), 1, 1)
        for _, at, path in members:
            on_path = torch.zeros(length, dtype=torch.bool).index_fill_(0, torch.tensor(path), True)
            related[at, path] |= on_path
        blocked = torch.tensor(torch.finfo(dtype).min, dtype=dtype)
        inputs["attention_mask"] = (~related.tril() * blocked)[:, None]
    columns = torch.tensor(found).T
    return inputs, columns[:2], columns[2]
