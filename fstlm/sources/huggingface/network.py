"""Calling a PyTorch model as it is: on its device, in its precision, and leaving it unchanged."""

import inspect
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fstlm.sources.device import running_on
from fstlm.sources.huggingface.architecture import Architecture
from fstlm.sources.huggingface.products import large_layers, short_products
from fstlm.sources.locks import lock_of

# The first is its name in transformers 5, the second in 4, and the last for state-space models.
CACHE_NAMES = ("cache", "past_key_values", "cache_params")


def cache_of(output: Any) -> Any:
    """Returns the cache in a pass's output, or None."""
    return next((output[name] for name in CACHE_NAMES if name in output), None)


class Network:
    """A transformers model, perhaps inside PEFT's wrapper. A `borrowed` one belongs to the user."""

    def __init__(self, model: Any, *, borrowed: bool) -> None:
        self.model, self.borrowed = model, borrowed
        base = getattr(model, "_orig_mod", model)  # inside torch.compile
        self.base = base.get_base_model() if hasattr(base, "get_base_model") else base
        self.lock = lock_of(self.base)
        self.architecture = Architecture(model, self.base)
        self.has_encoder = bool(self.base.config.is_encoder_decoder)
        parameters = inspect.signature(self.base.forward).parameters
        self.arguments = set(parameters)
        if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
            self.arguments |= {"use_cache", "return_dict"}
        self.cache_argument = next((x for x in CACHE_NAMES if x in self.arguments), "")
        self._embeddings = next(self.base.get_input_embeddings().parameters())
        self.logit_count: int = self._embeddings.shape[0]  # roughly, for sizing passes
        self._modules = list(model.modules())
        self._layers = large_layers(model)
        self._weights = [weight for weight in model.parameters() if not weight.is_inference()]
        self._adapted = [module for module in self._modules if "_disable_adapters" in vars(module)]

    @property
    def device(self) -> torch.device:
        """The device for inputs. It is the CPU if the embeddings are offloaded."""
        device: torch.device = self._embeddings.device
        return torch.device("cpu") if device.type == "meta" else device

    @property
    def dtype(self) -> torch.dtype:
        dtype: torch.dtype = self._embeddings.dtype
        return dtype

    def fingerprint(self) -> Hashable:
        """Changes when the user trains or moves the model, or switches its adapters."""
        if not self.borrowed:
            return None
        return (
            self.device,
            self.dtype,
            sum(weight._version for weight in self._weights),
            str([(x._disable_adapters, vars(x).get("_active_adapter")) for x in self._adapted]),
            str([vars(self.model).get(x) for x in ("active_adapter", "_adapters_disabled")]),
        )

    def tensor(self, values: Any) -> torch.Tensor:
        """Puts ids, positions or indices on the model's device."""
        return torch.as_tensor(values, dtype=torch.long, device=self.device)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Turns off dropout and gradients, and afterwards restores each module's mode."""
        training = [module for module in self._modules if module.training]
        for module in training:
            module.training = False
        try:
            # A buffer that a model makes in inference mode would break its later training.
            mode = torch.no_grad() if self.borrowed else torch.inference_mode()
            with mode, running_on(self.device):
                yield
        finally:
            for module in training:
                module.training = True

    def __call__(self, **inputs: Any) -> Any:
        """Runs one forward pass, without the inputs that this architecture does not take."""
        inputs["return_dict"] = True
        with self.running(), short_products(self._layers):
            return self.model(**{k: v for k, v in inputs.items() if k in self.arguments})

    def logits_at(
        self, rows: NDArray[np.int64], places: NDArray[np.int64], **inputs: Any
    ) -> torch.Tensor:
        """One pass over `input_ids`, and the logits at some places in some of their rows."""
        count, width = inputs["input_ids"].shape
        if count == 1 and "logits_to_keep" in self.arguments:
            # On the CPU, since it may index a tensor on any of the model's devices.
            logits: torch.Tensor = self(logits_to_keep=torch.from_numpy(places), **inputs).logits
            return logits[0]
        return self.select(rows, places, width, partial(self, **inputs))[0]

    def select(
        self, rows: NDArray[np.int64], places: NDArray[np.int64], width: int, run: Callable[[], Any]
    ) -> tuple[torch.Tensor, Any]:
        """Runs a pass over rows of `width` ids. Returns the logits at some places, and its output.

        The output layer, which is often the largest, runs only at those places.
        """
        # Counted from the end, since an adapter may put tokens of its own first.
        index = torch.from_numpy(rows), torch.from_numpy(places - width)
        picked = False

        def pick(_: Any, inputs: tuple[Any, ...]) -> tuple[Any, ...] | None:
            nonlocal picked
            if len(inputs) != 1 or inputs[0].ndim != 3 or inputs[0].shape[1] < width:
                return None
            picked = True
            return (inputs[0][index][None],)

        head = self.base.get_output_embeddings()
        hook = head.register_forward_pre_hook(pick) if isinstance(head, torch.nn.Module) else None
        try:
            output = run()
        finally:
            if hook is not None:
                hook.remove()
        return output.logits[0] if picked else output.logits[index], output
