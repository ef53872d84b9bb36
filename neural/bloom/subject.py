"""The model under study: its tokens, and what its heads do with them."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from itertools import groupby
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray

from fstlm.errors import Error
from fstlm.model import LanguageModel
from fstlm.neural.bloom.anatomy import attend, eager_twin, find_layers
from fstlm.neural.bloom.heads import Head, Heads, as_heads
from fstlm.neural.bloom.tokens import source_of, with_progress
from fstlm.sources.huggingface.source import TransformerSource

AttentionWeights: TypeAlias = NDArray[np.float32]  # (heads, queries, keys)

BATCH_TOKENS = 512  # in one pass, unless a single row has more


class _StopPass(Exception):
    """Ends a pass once the last layer of interest has run."""


class Subject:
    """A model whose heads are read. A row is a list of tokens, run after BOS, which is omitted."""

    def __init__(self, lm: LanguageModel, *, ignore_prompt: bool = False) -> None:
        source = source_of(lm)
        if not isinstance(source, TransformerSource) or source.pretrained.network.has_encoder:
            raise Error(
                f"{source.name!r} is no causal Hugging Face model, so its attention heads cannot "
                "be probed or ablated; use one such as openai-community/gpt2"
            )
        if source.prompt is not None and not ignore_prompt:
            raise Error("a prompt's tokens would count as neither seen nor new; drop the prompt")
        self.source = source if source.prompt is None else source.with_prompt(None)
        self.name = source.name
        self.network = eager_twin(source.pretrained.network)
        self._opening, self.ids = source.tokenizer.opening, source.tokenizer.ids
        self.room = self.network.architecture.positions - len(self._opening)
        trial = self._opening + self.ids[: min(4, self.room)]
        self.layers = find_layers(self.name, self.network, trial)

    def heads(self, heads: Heads | None) -> list[Head]:
        """Returns the heads that are named, once it has checked that they exist, or else all."""
        every = [Head(n, head) for n, layer in self.layers.items() for head in range(layer.heads)]
        chosen = every if heads is None else as_heads(heads)
        for head in sorted(set(chosen) - set(every)):
            if head.layer in self.layers:
                known = f"that layer's heads are 0 to {self.layers[head.layer].heads - 1}"
            else:
                known = f"its layers with attention are {', '.join(map(str, self.layers))}"
            raise Error(f"{self.name!r} has no head {head}; {known}")
        return chosen

    def attention(
        self, rows: Sequence[Sequence[int]], heads: Sequence[Head]
    ) -> Iterator[tuple[int, AttentionWeights]]:
        """Yields each row's number and attention weights, in any order. `heads` must be sorted."""
        start = len(self._opening)
        wanted = {n: [x.head for x in run] for n, run in groupby(heads, lambda x: x.layer)}
        found: dict[int, torch.Tensor] = {}

        def keep(number: int, _module: Any, _inputs: Any, output: Any) -> Any:
            at = self.layers[number].place
            if number in wanted:
                found[number] = output[at][:, wanted[number], start:, start:].float().cpu()
            if len(found) == len(wanted):
                raise _StopPass
            rest = [*output[:at], None, *output[at + 1 :]]  # or the model would hold them all
            return rest if isinstance(output, list) else tuple(rest)

        def attach(number: int) -> Any:
            module = self.network.model.get_submodule(self.layers[number].attention)
            return module.register_forward_hook(partial(keep, number), prepend=True)

        batches = list(self._batches(rows))
        for batch in with_progress(batches, len(batches)):
            found.clear()
            self._run([rows[i] for i in batch], map(attach, self.layers))
            weights = torch.cat([found[number] for number in wanted], 1).numpy()
            self._require_finite(weights)
            yield from zip(batch, weights, strict=True)

    def mean_outputs(
        self, rows: Sequence[Sequence[int]], layers: Iterable[int]
    ) -> dict[int, torch.Tensor]:
        """Returns the mean input of each layer's output projection, over all positions with BOS."""
        sums = {number: torch.zeros((), dtype=torch.float64) for number in layers}

        def add(number: int, _module: Any, inputs: Any) -> None:
            sums[number] = sums[number] + inputs[0].flatten(0, -2).cpu().double().sum(0)
            if number == max(sums):
                raise _StopPass

        def attach(number: int) -> Any:
            module = self.network.model.get_submodule(self.projection(number))
            return module.register_forward_pre_hook(partial(add, number))

        for batch in self._batches(rows):
            self._run([rows[i] for i in batch], map(attach, sums))
        for total in sums.values():
            self._require_finite(total.numpy())
        count = sum(len(self._opening) + len(row) for row in rows)
        return {number: total / count for number, total in sums.items()}

    def projection(self, layer: int) -> str:
        """The name of the module that is given the layer's heads' outputs, side by side."""
        name = self.layers[layer].projection
        if name is None:
            raise Error(
                f"found no projection that takes each head's output in layer {layer} of "
                f"{self.name!r}, so its heads can be probed but not ablated"
            )
        return name

    def require_room(self, length: int, way_out: str) -> None:
        if length > self.room:
            raise Error(
                f"this takes {length:,} tokens at once, and {self.name!r} has room for "
                f"{self.room:,}; {way_out}"
            )

    def _batches(self, rows: Sequence[Sequence[int]]) -> Iterator[list[int]]:
        """Groups the rows by length, so that there is no padding."""
        order = sorted(range(len(rows)), key=lambda i: len(rows[i]))
        for length, run in groupby(order, lambda i: len(rows[i])):
            self.require_room(length, "use shorter sentences")
            same, size = list(run), max(BATCH_TOKENS // (length + 1), 1)
            yield from (same[low : low + size] for low in range(0, len(same), size))

    def _run(self, rows: list[Sequence[int]], hooks: Iterable[Any]) -> None:
        ids = self.network.tensor([self._opening + [self.ids[x] for x in row] for row in rows])
        with ExitStack() as stack, suppress(_StopPass):
            for hook in hooks:
                stack.callback(hook.remove)
            attend(self.network, ids)

    def _require_finite(self, values: NDArray[Any]) -> None:
        if not np.isfinite(values).all():
            raise Error(
                f"the attention of {self.name!r} gave nan or inf in {self.network.dtype}; its "
                "weights may be damaged, or need dtype='float32'"
            )
