"""The chain form as a source, which sums ranges of tokens without scoring the whole vocabulary.

The first bucket's probability is that of all the tokens below it. So a range needs only the
buckets that lie wholly inside it, and the signatures of its other tokens. A context whose ranges
need too many signatures gets the whole distribution.
"""

from collections import OrderedDict
from collections.abc import Iterator
from copy import copy
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fstlm.neural.multihash.layers import HashDecoder, log_sums
from fstlm.sources.huggingface.network import Network
from fstlm.sources.huggingface.source import Pretrained, TransformerSource
from fstlm.sources.prompt import Prompt
from fstlm.sources.sizes import Sizes
from fstlm.sources.source import Context, Queries
from fstlm.sources.torch_source import Evaluated

_TOKENS_A_SIGNATURE = 12  # one signature alone costs as much as this many in the whole trie
_CACHED_RANGES = 4096
_SIGNATURES_AT_ONCE = 1024

Indices = NDArray[np.int64]


class ChainSource(TransformerSource):
    """A source that caches the backbone's hidden states, and decodes them on demand."""

    def __init__(self, pretrained: Pretrained, prompt: Prompt) -> None:
        self._decoder: HashDecoder = pretrained.network.model.lm_head
        self._ids_with_end = [*pretrained.tokenizer.ids, *pretrained.tokenizer.eos]
        headless = copy(pretrained)
        headless.network = Network(_without_head(pretrained.network.model), borrowed=False)
        headless.network.lock = pretrained.network.lock
        super().__init__(headless, prompt)
        self.pretrained = pretrained

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_states": None, "_split": None}

    def resize(self, sizes: Sizes) -> None:
        super().resize(sizes)
        table, ids = self._decoder.table, self._ids_with_end
        # Masking a token, such as the unknown one, needs the whole distribution to renormalise.
        self._is_normalised = sorted(ids) == table.written.tolist()
        self._signatures = table.signatures[ids]
        firsts = self._signatures[:, 0].cpu().numpy()
        self._split = lru_cache(_CACHED_RANGES)(partial(_split, firsts, np.bincount(firsts)))
        self._states: OrderedDict[Context, torch.Tensor] = OrderedDict()

    def with_prompt(self, prompt: Prompt) -> "ChainSource":
        return ChainSource(self.pretrained, prompt)

    def forget(self) -> None:
        super().forget()
        self._states.clear()

    def is_cached(self, context: Context) -> bool:
        return context in self._states or super().is_cached(context)

    def log_masses(self, queries: Queries) -> NDArray[np.float64]:
        if not self._is_normalised or self.temperature != 1:
            return super().log_masses(queries)
        self._refresh()
        parts = list(map(self._split, queries.low.tolist(), queries.high.tolist()))
        followed = np.bincount(queries.context, [len(x) for _, x in parts], len(queries.contexts))
        is_wide = followed * _TOKENS_A_SIGNATURE > len(self._signatures)
        is_wide |= np.array([x in self._logprobs.rows for x in queries.contexts], bool)
        states = self._states_of(dict(zip(queries.contexts, queries.texts.tolist(), strict=True)))
        narrow = np.flatnonzero(~is_wide[queries.context])
        found = np.full(queries.size, -np.inf)
        if len(narrow):
            ranges = queries.context[narrow], queries.slot[narrow], [parts[k] for k in narrow]
            found = self._follow(states, *ranges, queries.size)
        if np.isnan(found).any():  # the whole distribution's check names the cause
            return super().log_masses(queries)
        if is_wide.any():
            found = np.maximum(found, super().log_masses(_only(queries, is_wide)))
        return found

    @torch.inference_mode()
    def _follow(
        self,
        states: list[torch.Tensor],
        contexts: Indices,
        slots: Indices,
        parts: list[tuple[Indices, Indices]],
        size: int,
    ) -> NDArray[np.float64]:
        """Returns the slots' log masses, from each range's whole buckets and its other tokens."""
        tensor, state = self.network.tensor, torch.stack(states)
        buckets, tokens = (tensor(np.concatenate(x)) for x in zip(*parts, strict=True))
        of_buckets, of_tokens = (
            np.repeat(np.arange(len(parts)), list(map(len, x))) for x in zip(*parts, strict=True)
        )
        (firsts,) = self._decoder.coordinates(state, self._signatures.new_zeros(len(state), 0))
        logs = [firsts[tensor(contexts[of_buckets]), buckets]]
        for low in range(0, len(tokens), _SIGNATURES_AT_ONCE):
            part = slice(low, low + _SIGNATURES_AT_ONCE)
            rows, own = tensor(contexts[of_tokens[part]]), self._signatures[tokens[part]]
            logs.append(firsts[rows, own[:, 0]] + self._decoder.after_first(state, rows, own))
        groups = tensor(slots[np.concatenate([of_buckets, of_tokens])])
        sums = log_sums(torch.cat(logs).float()[:, None], groups, size)[:, 0]
        return self.counts.to_host(sums).astype(np.float64)

    def _states_of(self, contexts: dict[Context, int]) -> list[torch.Tensor]:
        missing = {x: text for x, text in contexts.items() if x not in self._states}
        for found, states in super()._logits(missing) if missing else ():
            self._states.update(zip(found, map(torch.clone, states), strict=True))
        wanted = [self._states[context] for context in contexts]
        for context in contexts:
            self._states.move_to_end(context)
        while len(self._states) > max(self.cache_size, len(contexts)):
            self._states.popitem(last=False)
        return wanted

    def _require(self, context: Context) -> None:
        list(self._load([context], [0]))

    def _logits(self, contexts: dict[Context, int]) -> Iterator[Evaluated]:
        found, states, size = list(contexts), self._states_of(contexts), self.sizes.pass_tokens
        for low in range(0, len(found), size):
            with self.network.running():
                logits = self._decoder(torch.stack(states[low : low + size]))
            yield Evaluated(found[low : low + size], logits)


def _without_head(model: Any) -> Any:
    """Returns a model with the same weights, whose "logits" are its last hidden states."""
    twin = copy(model)
    vars(twin)["_modules"] = vars(model)["_modules"] | {"lm_head": torch.nn.Identity().eval()}
    return twin


def _split(firsts: Indices, sizes: Indices, low: int, high: int) -> tuple[Indices, Indices]:
    """Returns the first buckets whose tokens all lie in a range, and the range's other tokens."""
    inside = (np.bincount(firsts[low:high], minlength=len(sizes)) == sizes) & (sizes > 0)
    return np.flatnonzero(inside), low + np.flatnonzero(~inside[firsts[low:high]])


def _only(queries: Queries, chosen: NDArray[np.bool_]) -> Queries:
    """Returns the queries about the chosen contexts, with the same slots."""
    kept = chosen[queries.context]
    return Queries(
        [context for context, is_chosen in zip(queries.contexts, chosen, strict=True) if is_chosen],
        queries.texts[chosen],
        (np.cumsum(chosen) - 1)[queries.context[kept]],
        queries.low[kept],
        queries.high[kept],
        queries.slot[kept],
        queries.size,
    )
