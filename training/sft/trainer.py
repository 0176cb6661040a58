"""TRL's SFTTrainer, fed our token ids and image features."""

from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

import torch
from pydantic import TypeAdapter, ValidationError
from transformers import TrainerCallback
from transformers.integrations.integration_utils import get_available_reporting_integrations
from trl.trainer.sft_config import SFTConfig
from trl.trainer.sft_trainer import SFTTrainer

from mmagent.backends.local.features import encoder_outputs
from mmagent.backends.local.hardware import choose_device, choose_dtype
from mmagent.errors import InputError
from mmagent.protocol.profile import Profile
from mmagent.training.recipe import Recipe, unknown_key
from mmagent.training.sft.folder import RunFolder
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
# These would be ignored, break resuming, or put a secret among the results.
_UNSUPPORTED = {
    *_FIXED,
    *("output_dir", "resume_from_checkpoint", "save_only_model", "push_to_hub", "hub_token"),
    *("model_init_kwargs", "chat_template_path", "eos_token", "pad_token", "pad_to_multiple_of"),
    *("completion_only_loss", "dataset_text_field", "shuffle_dataset", "truncation_mode", "eval_packing"),
}
_AT_LEAST_ONE = ("per_device_train_batch_size", "per_device_eval_batch_size", "gradient_accumulation_steps")


class FeatureTrainer(SFTTrainer):
    def __init__(self, *arguments: Any, vision: FrozenVision, **options: Any) -> None:
        super().__init__(*arguments, **options)
        if self.is_fsdp_enabled:
            _check_fsdp(self.accelerator.state.fsdp_plugin)
        self._vision = vision
        # Qwen's models say no, which would weigh tokens by how rows fall into micro-batches and processes.
        # TRL computes the loss itself, and does use the batch's token count.
        self.model_accepts_loss_kwargs = True

    def _send_telemetry(self) -> None:
        """TRL would report each run to the hub, which a user of mmagent has no reason to expect."""

    def compute_loss(self, model: Any, inputs: dict[str, Any], *arguments: Any, **options: Any) -> Any:
        inputs = dict(inputs)
        features = [self._vision.features(view, self.args.device) for view in inputs.pop("views")]
        inputs["mm_encoder_outputs"] = encoder_outputs(features)
        return SFTTrainer.compute_loss(self, model, inputs, *arguments, **options)


def _check_fsdp(plugin: Any) -> None:
    """Accelerate's defaults would fail without a word."""
    if plugin.cpu_ram_efficient_loading:
        raise InputError("set fsdp_cpu_ram_efficient_loading: false; every process needs the vision weights")
    if "FULL_STATE_DICT" not in str(plugin.state_dict_type):
        raise InputError("set fsdp_state_dict_type: FULL_STATE_DICT, or the result would not be saved")


class SealCheckpoints(TrainerCallback):
    """Marks a checkpoint once every process has written its part."""

    def __init__(self, folder: RunFolder, profile: Profile) -> None:
        self._folder = folder
        self._profile = profile

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        args.distributed_state.wait_for_everyone()
        if args.should_save:
            self._folder.seal(state.global_step, self._profile)


def make_config(recipe: Recipe, checkpoints: Path) -> SFTConfig:
    device = choose_device("cpu" if recipe.trainer.get("use_cpu") else None)
    dtype = choose_dtype(None, device)
    defaults: dict[str, Any] = {
        "use_cpu": device.type == "cpu",
        "bf16": dtype == torch.bfloat16 and not recipe.trainer.get("fp16"),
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
        config = SFTConfig(str(checkpoints), **{**defaults, **_checked(recipe.trainer), **_FIXED})
    except (ValueError, TypeError) as error:
        raise InputError(f"trainer: {str(error).splitlines()[0]}") from None
    _check_runnable(config, recipe)
    return config


def _check_runnable(config: Any, recipe: Recipe) -> None:
    """What the trainer would find only once the model is loaded and the data is tokenised."""
    if config.n_gpu > 1:
        raise InputError(
            f"{config.n_gpu} GPUs are visible to one process. Use them all with `accelerate launch "
            "--multi_gpu -m mmagent train sft ...`, or one with CUDA_VISIBLE_DEVICES=0."
        )
    if config.eval_strategy != "no" and not recipe.validation:
        raise InputError("trainer.eval_strategy needs `validation`")
    if config.max_steps <= 0 and config.num_train_epochs <= 0:
        raise InputError("trainer.num_train_epochs: must be more than 0")
    installed = get_available_reporting_integrations()
    for tracker in config.report_to:
        if tracker not in installed:
            raise InputError(
                f"trainer.report_to: {tracker!r} is not installed; there is {', '.join(installed)}"
            )


def _checked(options: Mapping[str, Any]) -> dict[str, Any]:
    kinds: dict[str, Any] = {each.name: each.type for each in fields(SFTConfig) if each.init}
    checked = dict(options)
    for key, value in options.items():
        if key in _UNSUPPORTED:
            raise InputError(f"trainer.{key} is set by mmagent, which tokenises, loads and saves by itself")
        if key not in kinds:
            raise InputError(unknown_key(f"trainer.{key}", list(kinds)))
        if kinds[key] in (int, float, bool):  # YAML reads 2e-4 as text
            try:
                checked[key] = TypeAdapter[Any](kinds[key]).validate_python(value)
            except ValidationError as error:
                raise InputError(f"trainer.{key}: {error.errors()[0]['msg'].lower()}") from None
        if key in _AT_LEAST_ONE and checked[key] < 1:
            raise InputError(f"trainer.{key}: must be at least 1")
        if key.endswith("_strategy") and value is False:  # YAML reads "no" as false
            checked[key] = "no"
        if key.startswith("gradient_checkpointing"):  # the better-known name, which transformers deprecates
            checked.setdefault(key.replace("gradient", "activation"), checked.pop(key))
    return checked
