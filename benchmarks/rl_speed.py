"""One batch of the starter's RL, played once and then learnt from with prefix trees and without.

Real weights. It needs idle cores.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path
from unittest import mock

from mmagent.realx_bench import open_dataset
from mmagent.scoring import Scorer
from mmagent.settings import Settings
from mmagent.training.recipe import load_rl_recipe
from mmagent.training.rl import trainer, trees
from mmagent.training.rl.rollouts import RolloutEnvironment
from mmagent.training.rl.run import train_rl

LIMITS = {"warm-up": trees.MAX_TREE_TOKENS, "rows": 0, "trees": trees.MAX_TREE_TOKENS}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, help="rl.jsonl, of `mmagent data starter`")
    table = parser.parse_args().table
    play, collate, batches, starts, tokens = RolloutEnvironment.play, trainer.collate_trees, [], [], []

    def play_once(*arguments):
        if not batches:
            batches.append(play(*arguments))
        trees.MAX_TREE_TOKENS = list(LIMITS.values())[len(starts)]
        starts.append(time.perf_counter())
        tokens.append(0)
        return batches[0]

    def counting(grown, *arguments):
        tokens[-1] += sum(map(len, grown))
        return collate(grown, *arguments)

    with (
        tempfile.TemporaryDirectory() as out,
        mock.patch.object(RolloutEnvironment, "play", play_once),
        mock.patch.object(trainer, "collate_trees", counting),
        mock.patch.object(trainer.Monitor, "on_log", lambda *_, **__: ends.append(time.perf_counter())),
    ):
        overrides = ["validation_items=0", f"trainer.max_steps={len(LIMITS)}", "trainer.learning_rate=0"]
        recipe, ends = load_rl_recipe("starter", overrides, data=str(table), out=out), []
        settings = Settings.resolve(**recipe.agent | {"model": None, "adapter": "starter", "replay": True})
        train_rl(recipe, settings, [open_dataset(table)], Scorer())
    passes = zip(LIMITS, starts, ends, tokens, strict=False)
    figures = {name: {"seconds": round(end - start, 1), "tokens": read} for name, start, end, read in passes}
    print(json.dumps({"playing_seconds": round(batches[0].seconds, 1), **figures}))


if __name__ == "__main__":
    main()
