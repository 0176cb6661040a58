"""Run the vision tower once for each distinct image."""

from collections import OrderedDict
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import torch

from mmagent.backends.local.families import ImageInput

MAX_BYTES = 1 << 30


class FeatureCache:
    """Valid only while the vision tower is frozen. The least recently used features go first."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._features: OrderedDict[str, torch.Tensor] = OrderedDict()
        self._bytes = 0
        self.encodings = 0

    def get(self, image: ImageInput) -> torch.Tensor:
        if image.key not in self._features:
            self._features[image.key] = encode_image(self._model.model, image)
            self.encodings += 1
            self._bytes += self._features[image.key].nbytes
        self._features.move_to_end(image.key)
        while self._bytes > MAX_BYTES and len(self._features) > 1:
            self._bytes -= self._features.popitem(last=False)[1].nbytes
        return self._features[image.key]


@torch.no_grad()
def encode_image(backbone: Any, image: ImageInput) -> torch.Tensor:
    """[levels, tokens, width]: the input embeddings, then what Qwen3-VL adds to its first layers."""
    tensors = {name: tensor.to(backbone.device) for name, tensor in image.tensors.items()}
    output = backbone.get_image_features(**tensors, return_dict=True)
    levels = [output.pooler_output, *(output.get("deepstack_features") or ())]
    return torch.stack([torch.cat(list(level)).flatten(0, -2) for level in levels])


def encoder_outputs(features: Sequence[torch.Tensor]) -> dict[str, SimpleNamespace] | None:
    """The model's `mm_encoder_outputs`, from the features of its images in order."""
    if not features:
        return None
    pooled, *deepstack = zip(*features, strict=True)
    return {"image": SimpleNamespace(pooler_output=list(pooled), deepstack_features=deepstack)}
