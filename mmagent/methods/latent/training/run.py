"""One run of latent training, from text demonstrations to an adapter with a link."""

import json
from functools import partial
from pathlib import Path
from typing import Any

import datasets
from transformers import set_seed

from mmagent.backends.local.tokens import ChatEncoder
from mmagent.methods.latent.recipe import LatentRecipe
from mmagent.methods.latent.training.batches import collate_marked
from mmagent.methods.latent.training.examples import MixedWriter
from mmagent.methods.latent.training.start import new_link, spare_ids
from mmagent.methods.latent.training.trainer import LatentTrainer
from mmagent.training.processes import by_first_process
from mmagent.training.sft.run import SftRun
from mmagent.training.sft.vision import FrozenVision
from mmagent.types import Progress
from mmagent.utils.files import replacing

MARKED = "marked.jsonl"


def train_latent(recipe: LatentRecipe, progress: Progress | None = None) -> Path:
    """Train, or go on from the last checkpoint in `recipe.out`. Every process of a launcher calls it."""
    return _LatentRun(recipe, progress).run()


class _LatentRun(SftRun):
    recipe: LatentRecipe

    def own_facts(self) -> dict[str, object]:
        return {"compression": "by stages"} if self.recipe.latent.compress > 1 else {}

    def writer(self, model: Any, encoder: ChatEncoder, vision: FrozenVision) -> MixedWriter:
        if not self.recipe.load_in_4bit:
            model.to(self.config.device)  # conversion runs it, before the trainer would move it
        ids = spare_ids(model, encoder.tokenizer)
        return MixedWriter(model, self.checkpoint.family, encoder, self.profile, self.recipe, ids, vision)

    def trainer(self, model: Any, encoder: ChatEncoder, **options: Any) -> LatentTrainer:
        table, latent = options["train_dataset"], self.recipe.latent
        by_first_process(self.config, partial(_show_marked, table, self.folder.examples / MARKED))
        set_seed(self.config.seed)
        link = new_link(model, spare_ids(model, encoder.tokenizer), table["input_ids"], latent.compress)
        return LatentTrainer(
            model,
            self.config,
            link=link,
            latent=latent,
            data_collator=partial(collate_marked, config=link.config, pad_id=encoder.end_of_turn),
            **options,
        )


def _show_marked(table: datasets.Dataset, path: Path) -> None:
    with replacing(path) as partial_file, partial_file.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(turns, ensure_ascii=False) + "\n" for turns in table["turns"])
