"""Managing memory on a network's device, and counting the copies from it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.attention import SDPBackend, sdpa_kernel

from fstlm.errors import LimitError


@dataclass
class Counts:
    """What a network has done, for tests and benchmarks."""

    passes: int = 0
    tokens: int = 0  # padding included
    copied_bytes: int = 0  # from the device to the host; on a CPU, what a GPU would have copied

    def add_pass(self, tokens: int) -> None:
        self.passes += 1
        self.tokens += tokens

    def to_host(self, tensor: torch.Tensor) -> NDArray[Any]:
        self.copied_bytes += tensor.nbytes
        return tensor.cpu().numpy()


def enlarged(old: torch.Tensor, needed: int, capacity: int) -> torch.Tensor:
    """Returns a copy that is padded with zeros in its first dimension, to at least `needed`.

    Caches grow on demand, which keeps a source for each of many prompts cheap.
    """
    length = capacity if old.is_cpu and 32 * needed > capacity else min(4 * needed, capacity)
    shape = length, *old.shape[1:]
    if old.is_cpu:  # NumPy's zeros take no memory until they are written
        new = torch.from_numpy(np.zeros(shape, f"i{old.element_size()}")).view(old.dtype)
    else:
        new = old.new_zeros(shape)
    new[: len(old)] = old
    return new


@contextmanager
def explaining_memory(device: torch.device) -> Iterator[None]:
    """Turns torch's out-of-memory errors into a `LimitError` with advice."""
    try:
        yield
    except RuntimeError as error:  # MPS has no class of its own for this
        if not isinstance(error, torch.OutOfMemoryError) and "out of memory" not in str(error):
            raise
        raise LimitError(
            f"the model ran out of memory on {device}; load it with dtype='bfloat16', or on "
            "another device"
        ) from error


@contextmanager
def running_on(device: torch.device) -> Iterator[None]:
    """Wraps a forward pass. It turns autocast off, so the precision is that of the cached keys."""
    with ExitStack() as stack:
        stack.enter_context(explaining_memory(device))
        if torch.is_autocast_enabled(device.type):
            stack.enter_context(torch.autocast(device.type, enabled=False))
        if device.type == "cuda":  # cuDNN would make a plan for each new shape
            kinds = SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH
            stack.enter_context(sdpa_kernel(list(kinds)))
        yield
