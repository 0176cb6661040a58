"""TRL's SFTTrainer, fed our token ids and image features."""

import re
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

import torch
from pydantic import TypeAdapter, ValidationError
from transformers import TrainerCallback
from trl.trainer.sft_config import SFTConfig
from trl.trainer.sft_trainer import SFTTrainer

from mmagent.backends.local.features import encoder_outputs
from mmagent.backends.local.hardware import choose_device, choose_dtype
from mmagent.errors import InputError
from mmagent.protocol.profile import Profile
from mmagent.training.recipe import Recipe, unknown_key
from mmagent.training.sft.vision import FrozenVision

# Rows arrive tokenised and whole, so these are not the recipe's to choose.
_FIXED: Mapping[str, Any] = {
    "dataset_kwargs": {"skip_prepare_dataset": True},
    "remove_unused_columns": False,
    "max_length": None,
    "packing": False,
    "padding_free": False,
    "assistant_only_loss": False,
}
_WHOLE = "whole"


class FeatureTrainer(SFTTrainer):
    def __init__(self, *arguments: Any, vision: FrozenVision, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._vision = vision
        # Qwen's models say no, which would weigh tokens by how rows fall into micro-batches and processes.
        # TRL computes the loss itself, and does use the batch's token count.
        self.model_accepts_loss_kwargs = True

    def compute_loss(self, model: Any, inputs: dict[str, Any], *arguments: Any, **options: Any) -> Any:
        inputs = dict(inputs)
        features = [self._vision.features(view, self.args.device) for view in inputs.pop("views")]
        inputs["mm_encoder_outputs"] = encoder_outputs(features)
        return SFTTrainer.compute_loss(self, model, inputs, *arguments, **options)


class SealCheckpoints(TrainerCallback):
    """Marks a checkpoint once every process has written its part, and makes it runnable as it is."""

    def __init__(self, profile: Profile) -> None:
        self._profile = profile

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        args.distributed_state.wait_for_everyone()
        if args.should_save:
            folder = Path(args.output_dir, f"checkpoint-{state.global_step}")
            self._profile.save(folder)
            (folder / _WHOLE).touch()


def last_checkpoint(folder: Path) -> str | None:
    """The newest one that a kill did not leave half written."""
    sealed = [marker.parent for marker in folder.glob(f"checkpoint-*/{_WHOLE}")]
    return str(max(sealed, key=lambda path: int(re.sub(r"\D", "", path.name)))) if sealed else None


def make_config(recipe: Recipe, checkpoints: Path) -> SFTConfig:
    device = choose_device("cpu" if recipe.trainer.get("use_cpu") else None)
    dtype = choose_dtype(None, device)
    defaults: dict[str, Any] = {
        "use_cpu": device.type == "cpu",
        "bf16": dtype == torch.bfloat16,
        "fp16": dtype == torch.float16,
        "learning_rate": 2e-4 if recipe.lora else 1e-5,
        "lr_scheduler_type": "cosine",
        "warmup_steps": 0.05,
        "per_device_train_batch_size": 1,
        "per_device_eval_batch_size": 1,
        "gradient_accumulation_steps": 8,
        "eval_strategy": "epoch" if recipe.validation else "no",
        "save_steps": 100,
        "save_total_limit": 2,
        "report_to": "tensorboard",
        "dataloader_pin_memory": device.type == "cuda",
        "ddp_find_unused_parameters": False,
        # The others wait while the first process tokenises the data.
        "ddp_timeout": 12 * 3600,
    }
    try:
        return SFTConfig(str(checkpoints), **{**defaults, **_checked(recipe.trainer), **_FIXED})
    except (ValueError, TypeError) as error:
        raise InputError(f"trainer: {str(error).splitlines()[0]}") from None


def _checked(options: Mapping[str, Any]) -> dict[str, Any]:
    kinds: dict[str, Any] = {each.name: each.type for each in fields(SFTConfig) if each.init}
    checked = dict(options)
    for key, value in options.items():
        if key in _FIXED or key == "output_dir":
            raise InputError(f"trainer.{key} is set by mmagent; see the recipe's `max_length` and `out`")
        if key not in kinds:
            raise InputError(unknown_key(f"trainer.{key}", list(kinds)))
        if kinds[key] in (int, float, bool):  # YAML reads 2e-4 as text
            try:
                checked[key] = TypeAdapter[Any](kinds[key]).validate_python(value)
            except ValidationError as error:
                raise InputError(f"trainer.{key}: {error.errors()[0]['msg'].lower()}") from None
    return checked
