"""One fine-tuning run, from a recipe to a folder that `--adapter` or `--model` can load."""

import hashlib
import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from mmagent.backends.choose import choice_of
from mmagent.backends.local.checkpoint import Checkpoint, find_checkpoint
from mmagent.backends.local.hardware import on_out_of_memory
from mmagent.backends.local.tokens import ChatEncoder
from mmagent.errors import InputError
from mmagent.settings import Settings, read_instructions
from mmagent.training.arguments import dtype_name
from mmagent.training.batches import collate
from mmagent.training.data.demonstration import Demonstration, shared_instructions
from mmagent.training.data.sources import counted, read_demonstrations
from mmagent.training.folder import RunFolder
from mmagent.training.model import lasting_name, load_trainable, lora_config, with_trainable_adapter
from mmagent.training.processes import by_first_process
from mmagent.training.recipe import Recipe
from mmagent.training.sft.examples import ExampleWriter, read_shards
from mmagent.training.sft.trainer import FeatureTrainer, make_config
from mmagent.training.sft.vision import FrozenVision, PixelInputs
from mmagent.types import Progress
from mmagent.utils.folders import locked
from mmagent.utils.paths import user_path

log = logging.getLogger(__name__)

FEATURES_FORMAT = 1


def train_sft(recipe: Recipe, progress: Progress | None = None) -> Path:
    """Train, or go on from the last checkpoint in `recipe.out`. Every process of a launcher calls it."""
    return SftRun(recipe, progress).run()


class SftRun:
    """A stage that learns from demonstrations in another way brings its own `writer` and `trainer`."""

    def __init__(self, recipe: Recipe, progress: Progress | None) -> None:
        if recipe.save_in_16_bits and not recipe.lora:
            raise InputError("save_in_16_bits is for adapters, and this recipe has no lora")
        instructions = read_instructions(recipe.instructions or "", "--instructions")
        self.recipe, self._progress = recipe, progress
        self.folder = RunFolder(user_path(recipe.out))
        self.config = make_config(recipe, self.folder.checkpoints)
        settings = _settings(recipe, self.config)
        self.checkpoint = find_checkpoint(settings)
        if recipe.stage != "sft":
            self.checkpoint.require_tuned(f"`train {recipe.stage}`")
        if not self.checkpoint.family.is_tuned:
            _one_row_a_pass(self.config)
        if adapter := self.checkpoint.adapter:
            if recipe.stage != "sft" or not recipe.lora:
                raise InputError(f"{adapter} is an adapter. Merge it first, with `mmagent train merge`.")
            if mode := self.checkpoint.mode:
                raise InputError(f"{adapter} decodes by the {mode.method} method, which SFT would undo")
        profile = choice_of(self.checkpoint).profile(settings, training=True)
        self.profile = profile.with_instructions(instructions)
        self._features = _features_folder(self.checkpoint, settings) if recipe.cache_features else None
        named = {"training": recipe.data, "openings": recipe.openings, "validation": recipe.validation}
        self._sources = {name: sources for name, sources in named.items() if sources}

    def run(self) -> Path:
        with ExitStack() as stack:
            if rows := by_first_process(self.config, partial(self._begin, stack)):
                with on_out_of_memory(
                    "the GPU ran out of memory. Lower trainer.per_device_train_batch_size, max_length or "
                    "max_pixels, or choose a smaller model."
                ):
                    self._train(rows)
        return self.folder.path

    def writer(self, model: Any, encoder: ChatEncoder, vision: Any) -> ExampleWriter:
        return ExampleWriter(model, self.checkpoint.family, encoder, self.profile, self.recipe)

    def trainer(self, model: Any, encoder: ChatEncoder, **options: Any) -> FeatureTrainer:
        collator = partial(collate, pad_id=encoder.end_of_turn)
        return FeatureTrainer(model, self.config, data_collator=collator, **options)

    def own_facts(self) -> dict[str, object]:
        """Return what else must be the same for a run to resume."""
        return {}

    def _begin(self, stack: ExitStack) -> dict[str, int] | None:
        """Hold the folder, and count the rows. None if there is nothing left to do."""
        self.folder.check_usable()
        stack.enter_context(locked(self.folder.path))
        data = {name: _survey(sources) for name, sources in self._sources.items()}
        model = {key: self.checkpoint.fingerprint[key] for key in ("revision", "dtype")}
        if adapter := self.checkpoint.fingerprint["adapter"]:
            model["adapter"] = adapter["revision"]
        facts = {"model": model, "data": data, "processes": self.config.world_size}
        self.folder.begin(self.recipe, self.profile, **facts, **self.own_facts())
        if self.folder.finished:
            log.info("%s is already trained.", self.folder.path)
            return None
        return {name: survey["rows"] for name, survey in data.items()}

    def _vision(self, model: Any) -> FrozenVision | PixelInputs:
        family, dtype, images = self.checkpoint.family, self.checkpoint.dtype, self.folder.examples / "images"
        if family.is_tuned:
            return FrozenVision(model, family, dtype, images, self._features)
        if model.base_model is model or model.get_decoder() is model.base_model:
            raise InputError(
                f"{self.checkpoint.name}: SFT needs a backbone that holds the vision tower and the language "
                f"model apart from the output head, and {model.config.model_type} has none"
            )
        return PixelInputs(model, family, model.dtype, images)

    def _train(self, rows: dict[str, int]) -> None:
        recipe, folder, family = self.recipe, self.folder, self.checkpoint.family
        model, encoder = load_trainable(replace(self.checkpoint, adapter=None), recipe), ChatEncoder(family)
        vision = self._vision(model)
        writer, shards = self.writer(model, encoder, vision), {}
        for name, sources in self._sources.items():
            demonstrations = counted(
                _read(sources), f"Tokenising the {name} data", self._progress, rows[name]
            )
            own = replace(writer, first_turn_only=name == "openings")
            write = partial(own.write, demonstrations, folder.examples / name)
            shards[name] = by_first_process(self.config, write)
        training = read_shards(shards["training"] + shards.get("openings", []))
        start = self.checkpoint.adapter
        trainer = self.trainer(
            with_trainable_adapter(self.checkpoint, model) if start else model,
            encoder,
            vision=vision,
            train_dataset=training,
            eval_dataset=read_shards(shards["validation"]) if recipe.validation else None,
            processing_class=family.processor,
            peft_config=lora_config(model, recipe.lora) if recipe.lora and not start else None,
        )
        facts = {"Demonstrations": f"{len(training):,}"} | (
            {"Began from": f"`{start.name}`"} if start else {}
        )
        tools = {name for names in training["tools"] for name in names}
        profile = self.profile.trained_with(tools, further=start is not None)
        profile = profile.with_instructions(shared_instructions(_read(recipe.data)))
        trainer.fit(recipe, folder, self.checkpoint.name, profile, facts)


def _settings(recipe: Recipe, config: Any) -> Settings:
    settings = Settings.resolve(
        profile=recipe.profile,
        max_pixels=recipe.max_pixels,
        dtype=dtype_name(config),
        device=str(config.device),
    )
    # The user's usual model and adapter are for asking.
    return replace(settings, model=recipe.model and lasting_name(recipe.model), adapter=recipe.adapter)


def _one_row_a_pass(config: Any) -> None:
    """Keep the rows of a step, but pass them singly: how to batch images differs with each architecture."""
    config.gradient_accumulation_steps *= config.per_device_train_batch_size
    config.per_device_train_batch_size = config.per_device_eval_batch_size = 1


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
    weights = hashlib.sha256(json.dumps(checkpoint.fingerprint | {"adapter": None}).encode()).hexdigest()[:16]
    return settings.cache_folder / f"features-{FEATURES_FORMAT}" / weights
