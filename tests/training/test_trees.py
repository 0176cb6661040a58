import random

import pytest
import torch

from mmagent.training.batches import IGNORED
from mmagent.training.rl.trees import MAX_TREE_TOKENS, collate_trees, grow_trees, spread, tree_room

IMAGE = 9
VIEWS = [torch.full((1, 3, 1), float(number)) for number in range(2)]


def episode(dice, length=12):
    """Few choices at each place, so that episodes often agree for a while."""
    ids, views = [1], []
    while len(ids) < length:
        if dice.random() < 0.1:
            ids += [IMAGE] * 3
            views.append(dice.choice(VIEWS))
        ids.append(dice.choices((2, 3), (12, 1))[0])
    labels = [IGNORED, *(IGNORED if token == IMAGE else token for token in ids[1:])]
    return {"input_ids": ids, "labels": labels, "positions": [list(range(len(ids)))], "views": views}


def contents(ids, views):
    pixels = iter(torch.cat(views, 1).flatten().tolist() if views else ())
    return [-1 - next(pixels) if token == IMAGE else token for token in ids]


@pytest.mark.parametrize("seed", range(20))
def test_each_label_is_predicted_from_its_own_history_alone(seed):
    dice = random.Random(seed)
    rows = [episode(dice, dice.randint(2, 14)) for _ in range(24)]
    trees = grow_trees(rows, IMAGE, tree_room(rows))
    assert max(map(len, trees)) <= 2 * max(len(row["input_ids"]) for row in rows)
    assert sum(map(len, trees)) < sum(len(row["input_ids"]) for row in rows)
    inputs, places, labels = collate_trees(trees, rows, 0, torch.float32)
    read = torch.tensor(contents(inputs["input_ids"].flatten().tolist(), inputs["views"])).view(
        len(trees), -1
    )
    found = []
    for (tree, place), label in zip(places.T.tolist(), labels.tolist(), strict=True):
        visible = inputs["attention_mask"][tree, 0, place] == 0
        assert inputs["position_ids"][tree, visible].tolist() == list(range(visible.sum()))
        found.append((read[tree, visible].tolist(), label))
    assert found == [
        (contents(row["input_ids"], row["views"])[:place], label)
        for row in rows
        for place, label in enumerate(row["labels"])
        if label != IGNORED
    ]
    passes = spread(trees, dice.randint(1, 30))
    assert sorted(each for members in passes for each in members) == list(range(24))


def test_a_batch_with_a_long_episode_gets_no_full_mask():
    rows = [episode(random.Random(0), length) for length in (5, 5, MAX_TREE_TOKENS + 1)]
    trees = grow_trees(rows, IMAGE, tree_room(rows))
    assert collate_trees(trees, rows, 0, torch.float32)[0]["attention_mask"].ndim == 2
