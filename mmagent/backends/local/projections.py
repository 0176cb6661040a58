"""Linear layers that share an input, as one product, in the layout that a CPU's kernels read fastest."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch

from mmagent.backends.local.hardware import cpu_has

Projection: TypeAlias = Callable[[torch.Tensor], torch.Tensor]

# Packing copies the weights, which is worth a third of a step only while memory is no concern.
MAX_PACKED_BYTES = 2 << 30


def can_pack(layers: torch.nn.Module) -> bool:
    weights = list(layers.parameters())
    device, dtype = weights[0].device, weights[0].dtype
    native = dtype == torch.float32 or (dtype == torch.bfloat16 and cpu_has("avx512_bf16"))
    small = sum(weight.nbytes for weight in weights) <= MAX_PACKED_BYTES
    return device.type == "cpu" and torch.backends.mkldnn.is_available() and native and small


def product(inputs: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    """Return `inputs @ weight.T` by oneDNN. torch's own float32 product takes twice as long on AMD's CPUs."""
    result: torch.Tensor = torch.ops.mkldnn._linear_pointwise.default(inputs, weight, None, "none", [], "")
    return result


def add_product(outputs: torch.Tensor, inputs: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    """Return `outputs + inputs @ weight.T`, in one pass over memory."""
    result: torch.Tensor = torch.ops.mkldnn._linear_pointwise.binary(inputs, outputs, weight, None, "add")
    return result


def packed(weight: torch.Tensor, rows: int) -> torch.Tensor:
    """Return a copy of `weight` in the layout that `product` reads fastest, for about `rows` inputs."""
    result: torch.Tensor = torch.ops.mkldnn._reorder_linear_weight(weight.detach(), rows)
    return result


class PackedLinear:
    """A copy of linear layers that share an input, whose outputs come side by side. It has no gradient."""

    @torch.no_grad()
    def __init__(self, modules: Sequence[Any], rows: int = 8) -> None:
        weights = [module.weight for module in modules]
        self._weight = packed(torch.cat(weights) if len(weights) > 1 else weights[0], rows)
        self._bias = None if modules[0].bias is None else torch.cat([module.bias for module in modules])
        self._kernel = torch.ops.mkldnn._linear_pointwise

    def __call__(self, inputs: torch.Tensor) -> torch.Tensor:
        outputs: torch.Tensor = self._kernel.default(inputs, self._weight, self._bias, "none", [], "")
        return outputs

    def then_gelu(self, inputs: torch.Tensor) -> torch.Tensor:
        """Return the outputs after GELU in its tanh form, in the same pass over memory."""
        outputs: torch.Tensor = self._kernel.default(inputs, self._weight, self._bias, "gelu", [], "tanh")
        return outputs


def is_plain_linear(module: Any) -> bool:
    """Return whether a copy of the module's weights computes all that the module does."""
    return type(module) is torch.nn.Linear and not _has_hooks(module)


@torch.no_grad()
def project(modules: Sequence[Any], pack: bool) -> Projection:
    """Return a function for the modules' outputs side by side. With `pack`, it copies their weights."""
    if pack and all(map(is_plain_linear, modules)):
        return PackedLinear(modules)
    if pack and all(map(is_plain_lora, modules)):
        return _with_lora(modules)
    if len(modules) == 1:
        return modules[0].__call__  # type: ignore[no-any-return]
    return lambda inputs: torch.cat([module(inputs) for module in modules], -1)


def _has_hooks(module: Any) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks)


def is_plain_lora(module: Any) -> bool:
    """Return whether the module is a linear layer with one active LoRA update, and nothing else."""
    return (
        type(module).__module__ == "peft.tuners.lora.layer"
        and not _has_hooks(module)
        and type(module.base_layer) is torch.nn.Linear
        and not (module.lora_variant or module.merged or module.disable_adapters)
        and len(module.active_adapters) == 1  # with a KL term, RL holds an inactive copy beside it
        and module.active_adapters[0] in module.lora_A
        and not any(module.lora_bias.values())
    )


def _with_lora(modules: Sequence[Any]) -> Projection:
    """Pack the base layers, and keep the LoRA update apart and in float32, as in training."""
    base, name = PackedLinear([module.base_layer for module in modules]), modules[0].active_adapters[0]
    down = torch.cat([module.lora_A[name].weight for module in modules]).float().T.contiguous()
    ups = [module.lora_B[name].weight.float().T * module.scaling[name] for module in modules]
    up = torch.block_diag(*ups)
    return lambda inputs: base(inputs).add_(inputs.float() @ down @ up)
