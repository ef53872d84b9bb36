"""Choosing how to run a model, by short passes when it is loaded.

A tree mask, branching from states and padded batches are compared with plain forward passes, in
that order, and the first that agrees is used. If even padded batches differ, the model is refused.
Adding one token to the last context is a single cached step in each way; for padded batches, only
if the model's own cache passes a trial too.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray

from fstlm.errors import Error, LimitError, summary
from fstlm.sources.device import Counts
from fstlm.sources.huggingface.architecture import not_causal
from fstlm.sources.huggingface.network import Network
from fstlm.sources.huggingface.padded import PaddedEvaluator
from fstlm.sources.huggingface.planning import CachingEvaluator
from fstlm.sources.huggingface.states import StateEvaluator
from fstlm.sources.huggingface.tree import TreeEvaluator
from fstlm.sources.prompt import Opening
from fstlm.sources.sizes import CPU
from fstlm.sources.source import Context
from fstlm.sources.tokenizer import Tokenizer
from fstlm.sources.torch_source import Evaluated

Logits: TypeAlias = NDArray[np.float32]

_DEPTH = 5
_DECOYS = 40
_ROW_FOR_EACH_TEXT = CPU._replace(token_cost=0, gather_cost=1)


class Abilities(NamedTuple):
    way: Literal["tree", "states", "padded"]
    slides: bool = False  # whether a tree's mask has the window of the configuration
    pads: bool = False  # whether states after texts of different lengths can share a batch
    steps: bool = False  # whether padded rows can go on by one token from the model's own cache


def try_out(network: Network, tokenizer: Tokenizer, start: list[int]) -> Abilities:
    """Returns the fastest way that is right, or raises. `start` opens the decoder's input."""
    name = tokenizer.name
    try:
        with network.architecture.narrowed():
            return _fastest_way(network, _Trial(network, tokenizer, start))
    except Error:
        raise
    except Exception as error:  # a model that is not for text fails in any way
        raise Error(
            f"cannot run {name!r} as a language model ({summary(error)}); use one that "
            "AutoModelForCausalLM or AutoModelForSeq2SeqLM loads, or wrap it with "
            "fstlm.from_logprobs"
        ) from error


def _fastest_way(network: Network, trial: "_Trial") -> Abilities:
    architecture = network.architecture
    # Many configurations name a window that their model has no use for.
    for slides in (True, False) if architecture.window else (False,):
        may_fit = architecture.fits_tree and (slides or architecture.may_ignore_window)
        if may_fit and _passes(partial(trial.tree, slides=slides)):
            return Abilities("tree", slides=slides)
    for pads in (False,) if architecture.counts_keys else (True, False):
        if architecture.fits_states and _passes(partial(trial.states, pads=pads)):
            return Abilities("states", pads=pads)
    if not trial.padded():
        raise ValueError("its results in a batch differ from those alone")
    steps = bool(network.cache_argument) and not architecture.virtual and _passes(trial.steps)
    return Abilities("padded", steps=steps)


def _passes(trial: Callable[[], bool]) -> bool:
    try:
        return trial()
    except LimitError:
        raise
    except Exception:  # an architecture that cannot take a mask or a cache fails in any way
        return False


class _Trial:
    """Two short texts that differ after two tokens, and their logits from plain passes."""

    def __init__(self, network: Network, tokenizer: Tokenizer, start: list[int]) -> None:
        self._network, self._ids = network, tokenizer.ids
        self._columns = tokenizer.ids + tokenizer.eos
        self.depth = max(min(_DEPTH, network.architecture.positions - len(start)), 1)
        size = len(self._ids)
        first = [size * k // 7 for k in (3, 1, 5, 2, 4)][: self.depth]
        fork = min(2, self.depth - 1)
        second = first[:fork] + [(token + max(size // 2, 1)) % size for token in first[fork:]]
        self._opening = Opening(start, [self._ids[token] for token in first] * network.has_encoder)
        self._first = _chain(Context(None, -1), first)
        self._second = self._first[:fork] + _chain(self._first[fork], second[fork:])

        plain = [self._plain(tokens) for tokens in (first, second)]
        if np.isnan(plain).any():
            raise Error(
                f"{tokenizer.name!r} gave the logit nan in {network.dtype}; its weights may be "
                "damaged, or need dtype='float32'"
            )
        if not all(map(self._agree, plain[0][: fork + 1], plain[1])):
            raise not_causal(tokenizer.name)
        self._expected = dict(zip(self._first + self._second, [*plain[0], *plain[1]], strict=True))

    def _plain(self, tokens: list[int]) -> Logits:
        network = self._network
        ids = network.tensor([self._opening.ids + [self._ids[token] for token in tokens]])
        given = network.tensor([self._opening.encoder]) if network.has_encoder else ids
        inputs: dict[str, Any] = {"decoder_input_ids": ids} if network.has_encoder else {}
        output = network(
            input_ids=given, attention_mask=torch.ones_like(given), use_cache=False, **inputs
        )
        logits = getattr(output, "logits", None)
        if logits is None or logits.ndim != 3 or logits.shape[2] <= max(self._columns):
            raise ValueError(f"a {type(network.base).__name__} gives no logits for the next token")
        return _to_numpy(logits[0, -len(tokens) - 1 :])

    def _agree(self, found: Logits, expected: Logits) -> bool:
        a, b = (np.maximum(x[self._columns], -1e9).astype(np.float64) for x in (found, expected))
        live = b[b > -1e9]
        step = torch.finfo(self._network.dtype).eps
        if step < 1e-6:
            return bool(np.allclose(a, b, rtol=1e-4, atol=2e-3 * live.std()))
        # In half precision every layer rounds, and large logits are themselves far apart.
        error = np.sqrt(np.mean((a - b) ** 2))
        return bool(error <= step * (8 * live.std() + np.abs(live).mean()))

    def _matches(self, passes: Iterable[Evaluated]) -> bool:
        return all(
            context not in self._expected or self._agree(found, self._expected[context])
            for contexts, logits in passes
            for context, found in zip(contexts, _to_numpy(logits), strict=True)
        )

    def tree(self, *, slides: bool) -> bool:
        network = self._network
        if not network.cache_argument or "attention_mask" not in network.arguments:
            return False
        tree = TreeEvaluator(
            network, self._ids, self._opening.ids, _ROW_FOR_EACH_TEXT, Counts(), slides=slides
        )
        # Rounding could hide a layer that keeps a state in place of keys.
        return tree.layers == network.architecture.layers and self._branches(tree)

    def states(self, *, pads: bool) -> bool:
        network, ids, opening = self._network, self._ids, self._opening
        return self._branches(StateEvaluator(network, ids, opening, CPU, Counts(), pads=pads))

    def _branches(self, tree: CachingEvaluator) -> bool:
        """Spreads the texts over the cache among decoys, so that only the right keys give them."""
        decoys = [Context(self._first[1], k % len(self._ids)) for k in range(_DECOYS)]
        list(tree.logits(dict.fromkeys([*decoys[::2], self._first[-2], *decoys[1::2]], 0)))
        # What is asked for is run again, so only the first two read what earlier passes stored.
        asked = self._first[-1:], self._second[-1:], [self._second[-1], *self._first[::-1]]
        # Last comes a batch of several rows, some of them padded.
        texts = {x: text for text, x in enumerate(decoys[:8])} | dict.fromkeys(self._second, 8)
        uneven = [self._first[-1], *self._second[-4:-2], self._first[0]]  # after unequal lengths
        passes = *(dict.fromkeys(contexts, 0) for contexts in (*asked, uneven)), texts
        return all(self._matches(tree.logits(contexts)) for contexts in passes)

    def padded(self) -> bool:
        contexts = list(dict.fromkeys([*self._first, *self._second[:-1]]))
        return self._matches(self._padded(steps=False).logits(contexts))

    def steps(self) -> bool:
        padded = self._padded(steps=True)
        return all(self._matches(padded.logits([context])) for context in self._first)

    def _padded(self, *, steps: bool) -> PaddedEvaluator:
        return PaddedEvaluator(self._network, self._ids, self._opening, CPU, Counts(), steps=steps)


def _to_numpy(logits: torch.Tensor) -> Logits:
    return np.asarray(logits.cpu().float().numpy())


def _chain(context: Context, tokens: list[int]) -> list[Context]:
    """Returns `context`, and the context after each further token."""
    chain = [context]
    for token in tokens:
        chain.append(Context(chain[-1], token))
    return chain
