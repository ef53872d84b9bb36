"""Calling a PyTorch model as it is: on its device, in its precision, and leaving it unchanged."""

import inspect
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray

from fstlm.errors import LimitError
from fstlm.sources.architecture import Architecture
from fstlm.sources.products import large_layers, short_products

Logits: TypeAlias = NDArray[np.float32]

# The first is its name in transformers 5, the second in 4, and the last for state-space models.
CACHE_NAMES = ("cache", "past_key_values", "cache_params")


class Network:
    """A model of transformers', perhaps inside PEFT's wrapper. A `borrowed` one is the user's."""

    def __init__(self, model: Any, *, borrowed: bool) -> None:
        self.model, self._borrowed = model, borrowed
        base = getattr(model, "_orig_mod", model)  # inside torch.compile
        self.base = base.get_base_model() if hasattr(base, "get_base_model") else base
        self.architecture = Architecture(model, self.base)
        self.has_encoder = bool(self.base.config.is_encoder_decoder)
        parameters = inspect.signature(self.base.forward).parameters
        self.arguments = set(parameters)
        if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
            self.arguments |= {"use_cache", "return_dict"}
        self.cache_argument = next((x for x in CACHE_NAMES if x in self.arguments), "")
        self._embeddings = next(self.base.get_input_embeddings().parameters())
        self._modules = list(model.modules())
        self._layers = large_layers(model)
        self._weights = [weight for weight in model.parameters() if not weight.is_inference()]
        self._adapted = [module for module in self._modules if "_disable_adapters" in vars(module)]

    @property
    def device(self) -> torch.device:
        """Where inputs go. Weights that are offloaded have no place until they are used."""
        device: torch.device = self._embeddings.device
        return torch.device("cpu") if device.type == "meta" else device

    @property
    def dtype(self) -> torch.dtype:
        dtype: torch.dtype = self._embeddings.dtype
        return dtype

    def fingerprint(self) -> Hashable:
        """Changes when the user trains or moves the model, or switches its adapters."""
        if not self._borrowed:
            return None
        return (
            self.device,
            self.dtype,
            sum(weight._version for weight in self._weights),
            str([(x._disable_adapters, vars(x).get("_active_adapter")) for x in self._adapted]),
            str([vars(self.model).get(x) for x in ("active_adapter", "_adapters_disabled")]),
        )

    def tensor(self, values: Any) -> torch.Tensor:
        """Ids, positions or indices."""
        return torch.as_tensor(values, dtype=torch.long, device=self.device)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Without dropout or gradients, and afterwards in the mode that each module had."""
        training = [module for module in self._modules if module.training]
        for module in training:
            module.training = False
        try:
            # A buffer that a model makes in inference mode would break its later training.
            with torch.no_grad() if self._borrowed else torch.inference_mode():
                yield
        except torch.OutOfMemoryError as error:
            raise LimitError(
                f"the model ran out of memory on {self.device}; load it with dtype='bfloat16', or "
                "on another device"
            ) from error
        finally:
            for module in training:
                module.training = True

    def __call__(self, **inputs: Any) -> Any:
        """One forward pass, without the inputs that this architecture has no use for."""
        inputs["return_dict"] = True
        with self.running(), short_products(self._layers):
            return self.model(**{k: v for k, v in inputs.items() if k in self.arguments})


def to_numpy(logits: torch.Tensor) -> Logits:
    return np.asarray(logits.cpu().float().numpy())
