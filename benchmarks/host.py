"""Splits a job's time into the network, other torch operations, and the host."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from common import CLOCK
from torch.overrides import TorchFunctionMode


class Times(NamedTuple):
    """In seconds. The host's time is what no GPU can take over."""

    whole: float
    network: float
    torch: float

    @property
    def host(self) -> float:
        return self.whole - self.network - self.torch


class Stopwatch(TorchFunctionMode):
    """Its own overhead outside the network counts as the host's."""

    def __init__(self, network: torch.nn.Module) -> None:
        super().__init__()
        self._network, self._inside = network, False
        self._network_seconds = self._torch_seconds = 0.0

    def _switch(self, *_: Any) -> None:
        self._inside = not self._inside
        self._network_seconds += -CLOCK() if self._inside else CLOCK()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if self._inside:
            return function(*args, **kwargs or {})
        start = CLOCK()
        result = function(*args, **kwargs or {})
        self._torch_seconds += CLOCK() - start
        return result

    def time(self, work: Callable[[], Any]) -> tuple[Any, Times]:
        self._network_seconds = self._torch_seconds = 0.0
        with (
            self._network.register_forward_pre_hook(self._switch),
            self._network.register_forward_hook(self._switch),
            self,
        ):
            start = CLOCK()
            result = work()
            whole = CLOCK() - start
        return result, Times(whole, self._network_seconds, self._torch_seconds)
