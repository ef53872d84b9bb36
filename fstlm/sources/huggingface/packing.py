"""Preparing a model that fstlm has loaded itself for short passes on a CPU.

A search makes many passes of a few tokens, and each reads all the weights. A product of a few rows
spends much of its time rearranging the weights into blocks, and oneDNN can keep them so arranged.
This applies to large linear layers in float32 on x86, unless part of the model is compiled or
offloaded. The result is the same but for rounding. `benchmarks/passes.py` measures the gain.
"""

from functools import cached_property
from typing import Any

import torch
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

from fstlm.sources.huggingface.products import is_plain, large_layers

_TYPICAL_ROWS = 16  # oneDNN chooses the blocks by this


class PackedLinear(torch.nn.Module):
    """Takes the place of a linear layer, for inference only."""

    def __init__(self, layer: Any) -> None:
        super().__init__()
        self._by_column = type(layer) is Conv1D
        weight = (layer.weight.T if self._by_column else layer.weight).detach().contiguous()
        self.out_features, self.in_features = weight.shape
        self.bias = layer.bias
        self._packed = _operation("_reorder_linear_weight")(weight, _TYPICAL_ROWS)
        self.train(layer.training)

    def __getstate__(self) -> dict[str, Any]:
        """Unpacks the weights, which cannot be pickled when packed."""
        state = {name: value for name, value in vars(self).items() if name != "weight"}
        return state | {"_packed": self._packed.to_dense()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._packed = _operation("_reorder_linear_weight")(self._packed, _TYPICAL_ROWS)

    @cached_property
    def weight(self) -> torch.Tensor:
        """The original weights. Only the few architectures that read them pay for this copy."""
        weight: torch.Tensor = self._packed.to_dense()
        return weight.T if self._by_column else weight

    def forward(self, input: torch.Tensor) -> torch.Tensor:  # named as in torch's own layer
        if not input.numel():
            return input.new_empty(*input.shape[:-1], self.out_features)
        if not is_plain(input):
            weight = self.weight.T if self._by_column else self.weight
            return torch.nn.functional.linear(input, weight, self.bias)
        bias = None if self.bias is None else self.bias.detach()
        product = _operation("_linear_pointwise")
        result: torch.Tensor = product(input.detach(), self._packed, bias, "none", [], "")
        return result


def _operation(name: str) -> Any:
    return getattr(torch.ops.mkldnn, name)


def _can_pack() -> bool:
    """Whether this build of torch has the operations, which are those that torch.compile uses."""
    layer = torch.nn.Linear(3, 2, bias=False, device="meta")  # draws no random numbers
    layer.weight = torch.nn.Parameter(torch.arange(6, dtype=torch.float32).view(2, 3))
    try:
        return bool(PackedLinear(layer)(layer.weight.data).tolist() == [[5, 14], [14, 50]])
    except (AttributeError, RuntimeError):
        return False


def arrange(model: Any) -> None:
    """Packs the large layers, and fuses GPT-2's activation, which is written as 8 operations."""
    layers = {id(x) for x in large_layers(model) if is_plain(x.weight)} if _can_pack() else set()
    packed: dict[int, PackedLinear] = {}  # a layer may have several parents
    for module in [module for module in model.modules() if id(module) not in layers]:
        for name, child in list(module.named_children()):
            if type(child) is NewGELUActivation:
                setattr(module, name, torch.nn.GELU(approximate="tanh"))
            elif id(child) in layers:
                if id(child) not in packed:
                    packed[id(child)] = PackedLinear(child)
                setattr(module, name, packed[id(child)])
    for weight in model.parameters() if packed else ():  # so that their file is released
        if is_plain(weight):
            weight.data = weight.data.clone()
