"""TRL's SFTTrainer, fed our token ids and image features."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from peft import PeftModel
from trl.trainer.sft_config import SFTConfig
from trl.trainer.sft_trainer import SFTTrainer

from mmagent.errors import InputError
from mmagent.training.arguments import trainer_config
from mmagent.training.batches import labelled_only
from mmagent.training.recipe import Recipe
from mmagent.training.sft.vision import FrozenVision, PixelInputs
from mmagent.training.trainers import StageTrainer

# Rows arrive tokenised and whole, so these are not the recipe's to choose.
_FIXED: Mapping[str, Any] = {
    "dataset_kwargs": {"skip_prepare_dataset": True},
    "remove_unused_columns": False,
    "max_length": None,
    "packing": False,
    "padding_free": False,
    "assistant_only_loss": False,
}
_UNSUPPORTED = (
    *("chat_template_path", "eos_token", "pad_token", "completion_only_loss", "dataset_text_field"),
    *("shuffle_dataset", "truncation_mode", "eval_packing"),
)


class FeatureTrainer(StageTrainer, SFTTrainer):
    def __init__(
        self, model: Any, *arguments: Any, vision: FrozenVision | PixelInputs, **options: Any
    ) -> None:
        super().__init__(model, *arguments, **options)
        if self.is_fsdp_enabled:
            _check_fsdp(self.accelerator.state.fsdp_plugin)
        self._vision = vision
        self._backbone: Any = (model.get_base_model() if isinstance(model, PeftModel) else model).base_model
        # Qwen's models say no, which would weigh tokens by how rows fall into micro-batches and processes.
        # TRL computes the loss itself, and does use the batch's token count.
        self.model_accepts_loss_kwargs = True

    def compute_loss(self, model: Any, inputs: dict[str, Any], *arguments: Any, **options: Any) -> Any:
        inputs = self._vision.inputs(inputs, self.args.device) | {"labels": inputs["labels"]}
        with labelled_only(self._backbone, inputs["labels"]) as inputs["shift_labels"]:
            return SFTTrainer.compute_loss(self, model, inputs, *arguments, **options)


def _check_fsdp(plugin: Any) -> None:
    """Accelerate's defaults would fail without a word."""
    if plugin.cpu_ram_efficient_loading:
        raise InputError("set fsdp_cpu_ram_efficient_loading: false; every process needs the vision weights")
    if "FULL_STATE_DICT" not in str(plugin.state_dict_type):
        raise InputError("set fsdp_state_dict_type: FULL_STATE_DICT, or the result would not be saved")


def make_config(recipe: Recipe, checkpoints: Path) -> Any:
    config = trainer_config(SFTConfig, recipe, checkpoints, fixed=_FIXED, unsupported=_UNSUPPORTED)
    if config.eval_strategy != "no" and not recipe.validation:
        raise InputError("trainer.eval_strategy needs `validation`")
    return config
