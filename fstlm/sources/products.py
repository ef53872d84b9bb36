"""Faster products of a few rows with a large matrix of weights, which are most of a search's time.

MKL is slow at x Wᵀ when x is short, and quicker at W xᵀ if W is aligned and stored by row. The
result is the same but for rounding. `benchmarks/passes.py` measures the gain.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

_LEAST_WEIGHTS = 100_000  # a smaller layer gains less than the extra calls cost
_ALIGNMENT = 16  # bytes
_BLOCK = 4096  # outputs at a time, so that they are turned back while still in the cache


def large_layers(model: Any) -> list[Any]:
    """No subclass counts: a quantized layer has a product of its own."""
    # Compiled code would be made again for every pass.
    compiled = {"forward", "_orig_mod", "_compiled_call_impl"} & {*vars(model), *model._modules}
    if compiled or not torch.backends.mkl.is_available():  # type: ignore[no-untyped-call]
        return []
    layers: list[Any] = [x for x in model.modules() if type(x) in (torch.nn.Linear, Conv1D)]
    return [layer for layer in layers if layer.weight.numel() >= _LEAST_WEIGHTS]


def arrange(model: Any) -> None:
    """Readies a model that is ours alone. It computes the same function.

    GPT-2's weights are stored by column, and are mapped from a file in which they start at an odd
    byte. Its activation is written as eight operations, for which PyTorch has one.
    """
    for module in list(model.modules()):
        for name, child in module.named_children():
            if type(child) is NewGELUActivation:
                setattr(module, name, torch.nn.GELU(approximate="tanh"))
    layers = [layer for layer in large_layers(model) if _is_plain(layer.weight)]
    for layer in layers:
        if type(layer) is Conv1D:
            layer.weight.data = layer.weight.data.T.contiguous().T
    for weight in model.parameters() if layers else ():  # all, so that the file is released
        if weight.data_ptr() % _ALIGNMENT:
            weight.data = weight.data.clone()


@contextmanager
def short_products(layers: list[Any]) -> Iterator[None]:
    """The layers multiply the other way round, and are afterwards as they were."""
    free = [layer for layer in layers if "forward" not in vars(layer)]  # offloading sets its own
    try:
        for layer in free:
            vars(layer)["forward"] = partial(_forward, layer)
        yield
    finally:
        for layer in free:
            vars(layer).pop("forward", None)


def _forward(layer: Any, x: torch.Tensor) -> Any:
    rows = x.shape[:-1].numel()
    if rows > 1 and _is_plain(x) and _is_plain(layer.weight):
        weight = layer.weight.T if type(layer) is Conv1D else layer.weight
        if weight.is_contiguous() and not weight.data_ptr() % _ALIGNMENT:
            columns, result = x.reshape(rows, -1).T, x.new_empty(rows, len(weight))
            for low in range(0, len(weight), _BLOCK):
                result[:, low : low + _BLOCK] = (weight[low : low + _BLOCK] @ columns).T
            if layer.bias is not None:
                result += layer.bias
            return result.view(*x.shape[:-1], -1)
    return type(layer).forward(layer, x)


def _is_plain(x: torch.Tensor) -> bool:
    is_dense = type(x) in (torch.Tensor, torch.nn.Parameter) and x.layout == torch.strided
    return is_dense and x.is_cpu and x.dtype == torch.float32
