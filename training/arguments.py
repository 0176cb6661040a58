"""Turn a recipe's `trainer` section into one of TRL's configs, checked before any weights load."""

from collections.abc import Collection, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

import torch
from pydantic import TypeAdapter, ValidationError
from transformers.integrations.integration_utils import get_available_reporting_integrations

from mmagent.backends.local.hardware import choose_device, choose_dtype
from mmagent.errors import InputError
from mmagent.training.recipe import CommonRecipe, unknown_key
from mmagent.utils.validation import explain

# These would be ignored, break resuming, or put a secret among the results.
_UNSUPPORTED = (
    *("output_dir", "resume_from_checkpoint", "save_only_model", "push_to_hub", "hub_token"),
    *("model_init_kwargs", "pad_to_multiple_of"),
)
_AT_LEAST_ONE = ("per_device_train_batch_size", "per_device_eval_batch_size", "gradient_accumulation_steps")


def trainer_config(
    kind: type,
    recipe: CommonRecipe,
    checkpoints: Path,
    *,
    fixed: Mapping[str, Any],
    unsupported: Collection[str],
) -> Any:
    """Build a config of class `kind`. The recipe may set no key of `fixed` or `unsupported`."""
    device = choose_device("cpu" if recipe.trainer.get("use_cpu") else None)
    dtype = choose_dtype(None, device)
    common = {
        "use_cpu": device.type == "cpu",
        "bf16": dtype == torch.bfloat16 and not recipe.trainer.get("fp16"),
        "fp16": dtype == torch.float16,
        "per_device_train_batch_size": 1,
        "save_total_limit": 2,
        "report_to": "tensorboard",
        "dataloader_pin_memory": device.type == "cuda",
        "ddp_find_unused_parameters": False,
        # The others wait while one process tokenises the data, or finishes a slow rollout.
        "ddp_timeout": 12 * 3600,
    }
    chosen = _checked(recipe.trainer, kind, {*_UNSUPPORTED, *fixed, *unsupported})
    try:
        config = kind(str(checkpoints), **{**common, **recipe.trainer_defaults, **chosen, **fixed})
    except (ValueError, TypeError) as error:
        raise InputError(f"trainer: {str(error).splitlines()[0]}") from None
    _check_runnable(config, recipe.stage)
    return config


def dtype_name(config: Any) -> str:
    return "bfloat16" if config.bf16 else "float16" if config.fp16 else "float32"


def _check_runnable(config: Any, stage: str) -> None:
    """Refuse what the trainer would find only once the model is loaded and the data is tokenised."""
    if config.n_gpu > 1:
        raise InputError(
            f"{config.n_gpu} GPUs are visible to one process. Use them all with `accelerate launch "
            f"--multi_gpu -m mmagent train {stage} ...`, or one with CUDA_VISIBLE_DEVICES=0."
        )
    if config.max_steps <= 0 and config.num_train_epochs <= 0:
        raise InputError("trainer.num_train_epochs: must be more than 0")
    installed = get_available_reporting_integrations()
    for tracker in config.report_to:
        if tracker not in installed:
            raise InputError(
                f"trainer.report_to: {tracker!r} is not installed; there is {', '.join(installed)}"
            )


def _checked(options: Mapping[str, Any], kind: type, refused: Collection[str]) -> dict[str, Any]:
    kinds: dict[str, Any] = {each.name: each.type for each in fields(kind) if each.init}
    checked = dict(options)
    for key, value in options.items():
        if key in refused:
            raise InputError(f"trainer.{key} is set by mmagent, which tokenises, loads and saves by itself")
        if key not in kinds:
            raise InputError(unknown_key(f"trainer.{key}", list(kinds)))
        if kinds[key] in (int, float, bool):  # YAML reads 2e-4 as text
            try:
                checked[key] = TypeAdapter[Any](kinds[key]).validate_python(value)
            except ValidationError as error:
                raise InputError(f"trainer.{key}: {explain(error)}") from None
        if key in _AT_LEAST_ONE and checked[key] < 1:
            raise InputError(f"trainer.{key}: must be at least 1")
        if key.endswith("_strategy") and value is False:  # YAML reads "no" as false
            checked[key] = "no"
        if key.startswith("gradient_checkpointing"):  # the better-known name, which transformers deprecates
            checked.setdefault(key.replace("gradient", "activation"), checked.pop(key))
    return checked
