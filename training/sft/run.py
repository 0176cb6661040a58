"""One fine-tuning run, from a recipe to a folder that `--adapter` or `--model` can load."""

import hashlib
import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from mmagent.backends.choose import choice_of
from mmagent.backends.local.checkpoint import Checkpoint, find_checkpoint
from mmagent.backends.local.tokens import ChatEncoder
from mmagent.errors import InputError
from mmagent.protocol.profile import Profile
from mmagent.realx_bench.run import hold
from mmagent.realx_bench.runner import Progress
from mmagent.settings import Settings
from mmagent.training.arguments import dtype_name
from mmagent.training.batches import collate
from mmagent.training.card import write_card
from mmagent.training.data.demonstration import Demonstration
from mmagent.training.data.sources import counted, read_demonstrations
from mmagent.training.folder import RunFolder
from mmagent.training.model import halve_adapter, lasting_name, load_trainable, lora_config
from mmagent.training.processes import SealCheckpoints, by_first_process
from mmagent.training.recipe import Recipe
from mmagent.training.sft.examples import ExampleWriter, read_shards
from mmagent.training.sft.trainer import FeatureTrainer, make_config
from mmagent.training.sft.vision import FrozenVision

log = logging.getLogger(__name__)

FEATURES_FORMAT = 1


def train_sft(recipe: Recipe, progress: Progress | None = None) -> Path:
    """Train, or go on from the last checkpoint in `recipe.out`. Every process of a launcher calls it."""
    if recipe.save_in_16_bits and not recipe.lora:
        raise InputError("save_in_16_bits is for adapters, and this recipe has no lora")
    folder = RunFolder(Path(recipe.out).expanduser())
    config = make_config(recipe, folder.checkpoints)
    settings = _settings(recipe, config)
    checkpoint = find_checkpoint(settings)
    if checkpoint.adapter:
        raise InputError(f"{checkpoint.adapter} is an adapter. Merge it first, with `mmagent train merge`.")
    run = _Run(recipe, config, folder, checkpoint, choice_of(checkpoint).profile(settings), progress)
    with ExitStack() as stack:
        if rows := by_first_process(config, partial(run.begin, stack)):
            run.train(rows, _features_folder(checkpoint, settings) if recipe.cache_features else None)
    return folder.path


@dataclass(frozen=True)
class _Run:
    recipe: Recipe
    config: Any
    folder: RunFolder
    checkpoint: Checkpoint
    profile: Profile
    progress: Progress | None

    @property
    def sources(self) -> dict[str, Sequence[str]]:
        named = {"training": self.recipe.data, "validation": self.recipe.validation}
        return {name: sources for name, sources in named.items() if sources}

    def begin(self, stack: ExitStack) -> dict[str, int] | None:
        """Hold the folder, and count the rows. None if there is nothing left to do."""
        self.folder.check_usable()
        stack.enter_context(hold(self.folder.path))
        data = {name: _survey(sources) for name, sources in self.sources.items()}
        model = {key: self.checkpoint.fingerprint[key] for key in ("revision", "dtype")}
        self.folder.begin(self.recipe, self.profile, model=model, data=data, processes=self.config.world_size)
        if self.folder.finished:
            log.info("%s is already trained.", self.folder.path)
            return None
        return {name: survey["rows"] for name, survey in data.items()}

    def train(self, rows: dict[str, int], features: Path | None) -> None:
        recipe, folder, family = self.recipe, self.folder, self.checkpoint.family
        model, encoder = load_trainable(self.checkpoint, recipe), ChatEncoder(family)
        writer = ExampleWriter(model, family, encoder, self.profile, recipe)
        tables = {}
        for name, sources in self.sources.items():
            demonstrations = counted(_read(sources), f"Tokenising the {name} data", self.progress, rows[name])
            write = partial(writer.write, demonstrations, folder.examples / name)
            tables[name] = read_shards(by_first_process(self.config, write))
        trainer = FeatureTrainer(
            model,
            self.config,
            vision=FrozenVision(model, family, self.checkpoint.dtype, folder.examples / "images", features),
            data_collator=partial(collate, pad_id=encoder.end_of_turn),
            train_dataset=tables["training"],
            eval_dataset=tables.get("validation"),
            processing_class=family.processor,
            peft_config=lora_config(model, recipe.lora) if recipe.lora else None,
            callbacks=[SealCheckpoints(folder, self.profile)],
        )
        trainer.train(resume_from_checkpoint=by_first_process(self.config, lambda: folder.last_checkpoint))
        trainer.save_model(str(folder.path))
        if trainer.is_world_process_zero():
            self.profile.save(folder.path)
            if recipe.save_in_16_bits:
                halve_adapter(folder.path)
            facts = {"Demonstrations": f"{len(tables['training']):,}"}
            write_card(folder.path, recipe, recipe.model, self.profile, facts, trainer.state)
            folder.finish(trainer.state.log_history)


def _settings(recipe: Recipe, config: Any) -> Settings:
    settings = Settings.resolve(
        model=lasting_name(recipe.model),
        profile=recipe.profile,
        max_pixels=recipe.max_pixels,
        dtype=dtype_name(config),
        device=str(config.device),
    )
    return replace(settings, adapter=None)  # the user's usual one is for asking


def _survey(sources: Sequence[str]) -> dict[str, Any]:
    rows, content = 0, hashlib.sha256()
    for demonstration in _read(sources):
        rows += 1
        content.update(demonstration.digest.encode())
    return {"rows": rows, "content": content.hexdigest()[:16]}


def _read(sources: Sequence[str]) -> Iterator[Demonstration]:
    for source in sources:
        yield from read_demonstrations(source)


def _features_folder(checkpoint: Checkpoint, settings: Settings) -> Path:
    """Shared by every run on the same weights in the same dtype."""
    weights = hashlib.sha256(json.dumps(checkpoint.fingerprint).encode()).hexdigest()[:16]
    return settings.cache_folder / f"features-{FEATURES_FORMAT}" / weights
