"""Faster products of a few rows with a large matrix of weights, where a search spends its time.

This serves a user's own model on a CPU, which must keep its weights and its hooks; `packing` does
better for the others. MKL is slow at x Wᵀ when x is short, and quicker at W xᵀ if W is aligned and
stored by row. GPT-2's weights are neither, so it gains nothing. A model with a compiled or
offloaded part is left alone. The result is the same but for rounding. `benchmarks/passes.py`
measures the gain.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from transformers.pytorch_utils import Conv1D

_LEAST_WEIGHTS = 100_000  # a smaller layer gains less than the extra calls cost
_ALIGNMENT = 16  # bytes
_BLOCK = 4096  # outputs at a time, so that they are turned back while still in the cache
_COMPILED = {"forward", "_orig_mod", "_compiled_call_impl"}  # a module's attributes, if it may be


def large_layers(model: Any) -> list[Any]:
    modules = list(model.modules())
    # Compiled code would be made again for every pass.
    compiled = any(_COMPILED & {*vars(module), *module._modules} for module in modules)
    if compiled or not torch.backends.mkl.is_available():  # type: ignore[no-untyped-call]
        return []
    layers = [module for module in modules if _is_stock(module)]
    return [layer for layer in layers if layer.weight.numel() >= _LEAST_WEIGHTS]


@contextmanager
def short_products(layers: list[Any]) -> Iterator[None]:
    """Makes the layers compute W xᵀ within the block, and restores them afterwards."""
    # Offloading sets its own forward.
    ours = [(x, partial(_forward, x)) for x in layers if "forward" not in vars(x)]
    try:
        for layer, forward in ours:
            vars(layer)["forward"] = forward
        yield
    finally:
        for layer, forward in ours:
            if vars(layer).get("forward") is forward:
                del vars(layer)["forward"]


def _forward(layer: Any, *inputs: Any, **named: Any) -> Any:
    # Asked at each call, since an adapter may change the layer's class for the length of a pass.
    if len(inputs) == 1 and not named and _is_stock(layer):
        (x,) = inputs
        rows = x.shape[:-1].numel()
        if rows > 1 and is_plain(x) and is_plain(layer.weight):
            weight = layer.weight.T if type(layer) is Conv1D else layer.weight
            if weight.is_contiguous() and not weight.data_ptr() % _ALIGNMENT:
                return _product(x.reshape(rows, -1), weight, layer.bias).view(*x.shape[:-1], -1)
    return type(layer).forward(layer, *inputs, **named)


def _product(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    columns, result = x.T, x.new_empty(len(x), len(weight))
    for low in range(0, len(weight), _BLOCK):
        result[:, low : low + _BLOCK] = (weight[low : low + _BLOCK] @ columns).T
    if bias is not None:
        result += bias
    return result


def _is_stock(layer: Any) -> bool:
    """Whether it is an ordinary linear layer. A quantized one is a subclass or has no `weight`."""
    return type(layer) in (torch.nn.Linear, Conv1D) and hasattr(layer, "weight")


def is_plain(x: torch.Tensor) -> bool:
    is_dense = type(x) in (torch.Tensor, torch.nn.Parameter) and x.layout == torch.strided
    return is_dense and x.is_cpu and x.dtype == torch.float32
