"""The frozen vision tower, whose features are computed once and kept on disk."""

import copy
import hashlib
import logging
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from mmagent.backends.local.families import Family
from mmagent.backends.local.features import encode_image, encoder_outputs
from mmagent.errors import InputError
from mmagent.files import write_atomically
from mmagent.images import load_image
from mmagent.policy import View
from mmagent.training.model import LANGUAGE_MODULES

log = logging.getLogger(__name__)


class FrozenVision:
    """A copy outside the trained model: FSDP would shard the original, and then every process would have
    to encode the same number of images in each step."""

    def __init__(
        self, model: Any, family: Family, dtype: torch.dtype, images: Path, cache: Path | None
    ) -> None:
        language = {
            id(module): None for name, module in model.model.named_children() if name in LANGUAGE_MODULES
        }
        self._tower = copy.deepcopy(model.model, language).to(dtype=dtype).eval()
        self._family = family
        self._images = images
        self._cache = cache
        self._may_write = True

    def inputs(self, batch: Mapping[str, Any], device: torch.device) -> dict[str, Any]:
        """The model's arguments for a collated batch, without its labels."""
        inputs = {name: batch[name].to(device) for name in ("input_ids", "attention_mask", "position_ids")}
        features = [self.features(view, device) for view in batch["views"]]
        return inputs | {"mm_encoder_outputs": encoder_outputs(features)}

    def features(self, view: Mapping[str, Any], device: torch.device) -> torch.Tensor:
        """For one of an example's `views`."""
        file = (
            self._cache
            and self._cache / f"{hashlib.sha256(view['key'].encode()).hexdigest()[:32]}.safetensors"
        )
        if file:
            with suppress(OSError, safetensors.SafetensorError):  # missing or damaged
                return safetensors.torch.load_file(file)["features"].to(device)
        try:
            seen = View(load_image(self._images / view["file"]), tuple(view["size"]), view["tiled"])
        except InputError as error:
            raise InputError(f"{error}\nDelete {self._images.parent}, and it will be made again.") from None
        features = encode_image(self._tower.to(device), self._family.prepare(seen, view["key"]))
        if file and self._may_write:
            try:
                write_atomically(file, safetensors.torch.save({"features": features.cpu()}))
            except OSError as error:
                log.warning("No more image features are cached in %s: %s.", self._cache, error.strerror)
                self._may_write = False
        return features
