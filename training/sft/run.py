"""One fine-tuning run, from a recipe to a folder that `--adapter` or `--model` can load."""

import hashlib
import json
import logging
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from mmagent.backends.choose import choice_of
from mmagent.backends.local.checkpoint import Checkpoint, find_checkpoint
from mmagent.backends.local.tokens import ChatEncoder
from mmagent.errors import InputError
from mmagent.realx_bench.runner import Progress
from mmagent.settings import Settings
from mmagent.training.data.demonstration import Demonstration
from mmagent.training.data.sources import counted, read_demonstrations
from mmagent.training.recipe import Recipe
from mmagent.training.sft.card import write_card
from mmagent.training.sft.examples import ExampleWriter, collate
from mmagent.training.sft.folder import RunFolder
from mmagent.training.sft.model import load_trainable, lora_config
from mmagent.training.sft.trainer import FeatureTrainer, SealCheckpoints, last_checkpoint, make_config
from mmagent.training.sft.vision import FrozenVision

log = logging.getLogger(__name__)

FEATURES_FORMAT = 1


def train_sft(recipe: Recipe, progress: Progress | None = None) -> Path:
    """Train, or go on from the last checkpoint in `recipe.out`. Every process of a launcher calls it."""
    folder = RunFolder(Path(recipe.out).expanduser())
    config = make_config(recipe, folder.checkpoints)
    dtype = "bfloat16" if config.bf16 else "float16" if config.fp16 else "float32"
    # The adapter stores this name, and must still find its base from another folder.
    model_name = str(path.resolve()) if (path := Path(recipe.model).expanduser()).is_dir() else recipe.model
    settings = Settings.resolve(
        model=model_name,
        profile=recipe.profile,
        max_pixels=recipe.max_pixels,
        dtype=dtype,
        device=str(config.device),
    )
    checkpoint = find_checkpoint(settings)
    if checkpoint.adapter:
        raise InputError(f"{checkpoint.adapter} is an adapter. Merge it first, with `mmagent train merge`.")
    profile = choice_of(checkpoint).profile(settings)
    with config.main_process_first(local=False):
        rows = {
            source: sum(1 for _ in read_demonstrations(source))
            for source in (*recipe.data, *recipe.validation)
        }
        folder.begin(recipe, profile, rows, config.world_size)
    if folder.finished:
        log.info("%s is already trained.", folder.path)
        return folder.path

    model, encoder = load_trainable(checkpoint, recipe), ChatEncoder(checkpoint.family)
    writer = ExampleWriter(model, checkpoint.family, encoder, profile, recipe)
    tables = {}
    with config.main_process_first(local=False):
        for name, sources in (("training", recipe.data), ("validation", recipe.validation)):
            if sources:
                total, shown = (
                    sum(rows[source] for source in sources),
                    progress if config.should_log else None,
                )
                demonstrations = counted(_read(sources), f"Tokenising the {name} data", shown, total)
                tables[name] = writer.write(demonstrations, folder.examples / name)
    features = _features_folder(checkpoint, settings) if recipe.cache_features else None
    trainer = FeatureTrainer(
        model,
        config,
        vision=FrozenVision(model, checkpoint.family, checkpoint.dtype, folder.examples / "images", features),
        data_collator=partial(collate, pad_id=encoder.end_of_turn),
        train_dataset=tables["training"],
        eval_dataset=tables.get("validation"),
        processing_class=checkpoint.family.processor,
        peft_config=lora_config(model, recipe.lora) if recipe.lora else None,
        callbacks=[SealCheckpoints(profile)],
    )
    trainer.train(resume_from_checkpoint=last_checkpoint(folder.checkpoints))
    trainer.save_model(str(folder.path))
    if trainer.is_world_process_zero():
        profile.save(folder.path)
        write_card(folder.path, recipe, profile, len(tables["training"]), trainer.state)
        folder.finish(trainer.state.log_history)
    return folder.path


def _read(sources: Sequence[str]) -> Iterator[Demonstration]:
    for source in sources:
        yield from read_demonstrations(source)


def _features_folder(checkpoint: Checkpoint, settings: Settings) -> Path:
    """Shared by every run on the same weights in the same dtype."""
    weights = hashlib.sha256(json.dumps(checkpoint.fingerprint).encode()).hexdigest()[:16]
    return settings.cache_folder / f"features-{FEATURES_FORMAT}" / weights
