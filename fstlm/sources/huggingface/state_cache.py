"""Taking a model's own cache apart by token, and putting one together for any contexts."""

from collections.abc import Iterator
from copy import copy
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fstlm.sources.device import enlarged

Name: TypeAlias = tuple[int, str, int]  # a layer, one of its attributes, and which of those

_KEYS = ("keys", "values")
_STATES = ("conv_states", "recurrent_states")
# The layers that keep nothing else.
_KNOWN = {
    "DummyLayer",
    "DynamicLayer",
    "DynamicSlidingWindowLayer",
    "LinearAttentionLayer",
    "LinearAttentionAndFullAttentionLayer",
    "LinearAttentionAndSlidingWindowAttentionLayer",
}
_SPACING = 16  # tokens between the states that are kept longest


class StateCache:
    """The keys of every slot, and the recurrent states of a few, since states are far larger.

    Args:
        template: The cache that the model returned for one token.

    Attributes:
        key_bytes: The size of one token's keys and values.
        state_bytes: The size of the state after one token.
        places: Where the state after each slot is, if it is kept. Place 0 has the empty state.
    """

    def __init__(self, template: Any) -> None:
        self._template = template
        self._keys: dict[Name, Tensor] = {}  # slots, heads, width
        self._states: dict[Name, Tensor] = {}
        for index, layer in enumerate(_own(template).layers):
            if type(layer).__name__ not in _KNOWN:
                raise TypeError(f"a {type(layer).__name__} cannot be taken apart")
            for kind in _KEYS:
                if (keys := vars(layer).get(kind)) is not None:
                    self._keys[index, kind, 0] = keys.new_zeros(1, keys.shape[1], keys.shape[3])
            for kind in _STATES:
                for number, state in vars(layer).get(kind, {}).items():
                    if state is not None:
                        self._states[index, kind, number] = torch.zeros_like(state)
        self.key_bytes = sum(store.nbytes for store in self._keys.values())
        self.state_bytes = sum(store.nbytes for store in self._states.values())

    def clear(self, slots: int, states: int) -> None:
        """Empties it, and sets how many slots and states it has room for."""
        self._slots = slots
        for stores in (self._keys, self._states):
            stores.update({name: torch.zeros_like(x[:1]) for name, x in stores.items()})
        self.places: dict[int, int] = {}
        self._owners, self._last_used = np.zeros((2, states), np.int64)
        self._lifetimes, self._clock = np.ones(states), 0

    def reserve(self, slots: list[int], positions: NDArray[np.int64], needed: list[int]) -> None:
        """Finds places for the states after `slots`, and spares those after the `needed` ones."""
        self._clock += len(slots)
        spared = [0, *(self.places[slot] for slot in (*slots, *needed) if slot in self.places)]
        self._last_used[spared] = self._clock
        new = [slot for slot in slots if slot not in self.places]
        first = len(self.places) + 1
        free = list(range(first, min(first + len(new), len(self._owners))))
        if lacking := len(new) - len(free):
            ages = ((self._clock - self._last_used) / self._lifetimes)[:first]
            free += (taken := np.argpartition(-ages, lacking - 1)[:lacking]).tolist()
            for slot in self._owners[taken].tolist():
                del self.places[slot]
        self.places.update(zip(new, free, strict=True))
        self._owners[free], self._last_used[free] = new, self._clock
        # Round positions last longer, so that going back costs in proportion to how far it goes.
        roundness = (positions + 1) & -(positions + 1)
        lifetimes = np.where(roundness < _SPACING, 1, roundness // 4)
        self._lifetimes[[self.places[slot] for slot in slots]] = lifetimes

    def assemble(self, ancestors: NDArray[np.int64], places: list[int], width: int) -> Any:
        """Builds a cache for the model that will record `width` more tokens.

        Args:
            ancestors: For each row, the slots of the tokens before it.
            places: For each row, the place of the state before it.
        """
        cache, (rows, past) = copy(self._template), ancestors.shape
        own = _own(cache)
        if own is not cache:
            own = cache.self_attention_cache = copy(own)
            cache.is_updated = dict(cache.is_updated)
            cross = cache.cross_attention_cache = copy(cache.cross_attention_cache)
            cross.layers = list(map(copy, cross.layers))
            for layer in cross.layers:
                for kind in _KEYS if layer.is_initialized else ():
                    setattr(layer, kind, getattr(layer, kind).expand(rows, -1, -1, -1))
        own.layers = [_continuing(layer, past) for layer in own.layers]
        for (index, kind, _), store in self._keys.items():
            keys = store[torch.from_numpy(ancestors).to(store.device)]
            setattr(own.layers[index], kind, keys.transpose(1, 2))
        for (index, kind, number), store in self._states.items():
            getattr(own.layers[index], kind)[number] = store[places]
        own.activate_past_recording(recurrent_states_to_keep=width)
        return cache

    def store(self, cache: Any, is_real: NDArray[np.bool_], slots: list[int]) -> None:
        """Keeps what a pass added to an assembled cache. `is_real` leaves out its padding."""
        layers, width = _own(cache).layers, is_real.shape[1]
        chosen = tuple(map(torch.from_numpy, is_real.nonzero()))
        for name in self._keys:
            keys = getattr(layers[name[0]], name[1])[:, :, -width:].transpose(1, 2)
            _put(self._keys, name, slots, keys[chosen], self._slots)
        places = [self.places[slot] for slot in slots] if self._states else []
        for name, states in self._after_each_token(layers):
            if states.shape[:2] != is_real.shape:
                raise ValueError("the model did not record a state after each token")
            _put(self._states, name, places, states[chosen], len(self._owners))

    def _after_each_token(self, layers: list[Any]) -> Iterator[tuple[Name, Tensor]]:
        for name, store in self._states.items():
            layer, (_, kind, number) = layers[name[0]], name
            last = getattr(layer, kind)[number]
            if kind == "conv_states":  # all the inputs, of which a state is a window
                yield name, last.unfold(-1, store.shape[-1], 1).movedim(-2, 1)[:, 1:]
            else:  # the history begins with the state before the pass
                yield name, torch.stack([*layer.recurrent_states_history[number][1:], last], 1)


def _own(cache: Any) -> Any:
    return getattr(cache, "self_attention_cache", cache)


def _continuing(template: Any, past: int) -> Any:
    layer = copy(template)
    fields = vars(layer)
    fields.update({name: dict(x) for name, x in fields.items() if isinstance(x, dict)})
    if "cumulative_length" in fields:
        layer.cumulative_length = past
    if "cumulative_length_linear" in fields:
        layer.cumulative_length_linear = torch.full_like(layer.cumulative_length_linear, past)
    return layer


def _put(
    stores: dict[Name, Tensor], name: Name, places: list[int], values: Tensor, capacity: int
) -> None:
    if len(stores[name]) <= max(places):
        stores[name] = enlarged(stores[name], max(places) + 1, capacity)
    stores[name][places] = values.to(stores[name].dtype)
