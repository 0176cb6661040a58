"""Load a model for training, with only its language part free to change."""

import importlib.util
from typing import Any

import torch
from peft import LoraConfig
from transformers import BitsAndBytesConfig

from mmagent.backends.local.checkpoint import Checkpoint
from mmagent.errors import InputError, UnavailableError
from mmagent.training.recipe import Lora, Recipe
from mmagent.training.sft.vision import LANGUAGE_MODULES

_LANGUAGE = tuple(f"model.{name}." for name in LANGUAGE_MODULES)


def load_trainable(checkpoint: Checkpoint, recipe: Recipe) -> Any:
    if recipe.load_in_4bit:
        return checkpoint.load_model(quantization_config=_four_bits(checkpoint, recipe))
    # Weights that are themselves trained need float32, or small updates round to nothing. The trainer
    # moves the model to its device, after FSDP has had the chance to shard it.
    model = checkpoint.load_model(dtype=checkpoint.dtype if recipe.lora else torch.float32, device_map=None)
    for name, parameter in model.named_parameters():
        parameter.requires_grad_(name.startswith((*_LANGUAGE, "lm_head.")))
    return model


def lora_config(model: Any, lora: Lora) -> LoraConfig:
    """Targets go by full path, since the vision tower has layers of the same names."""
    layers = [name for name, module in model.named_modules() if isinstance(module, torch.nn.Linear)]
    names = sorted({name.rpartition(".")[2] for name in layers if name.startswith(_LANGUAGE)})
    return LoraConfig(
        r=lora.rank,
        lora_alpha=lora.alpha,
        lora_dropout=lora.dropout,
        target_modules=rf".*\.({'|'.join(LANGUAGE_MODULES)})\..*\.({'|'.join(names)})",
    )


def _four_bits(checkpoint: Checkpoint, recipe: Recipe) -> BitsAndBytesConfig:
    if recipe.lora is None:
        raise InputError("load_in_4bit needs lora, since 4-bit weights cannot be trained themselves")
    if importlib.util.find_spec("bitsandbytes") is None:
        raise UnavailableError("load_in_4bit needs bitsandbytes. Run: pip install bitsandbytes")
    return BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_compute_dtype=checkpoint.dtype,
        llm_int8_skip_modules=["model.visual", "model.vision_model", "model.connector", "lm_head"],
    )
