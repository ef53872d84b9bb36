"""Contexts as the rows of ordinary batches, for whatever cannot take a tree mask."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch

from fstlm.sources.network import CACHE_NAMES, Logits, Network, to_numpy
from fstlm.sources.prompt import Opening
from fstlm.sources.source import Context

MAX_TOKENS = 2048  # in one pass, unless a single row has more
MAX_CONTEXTS = 512  # in one pass; bounds the logits
_FREE_PADDING = 32  # tokens that cost about as much as another pass


class _Row(NamedTuple):
    ids: list[int]
    wanted: list[Context]  # each is a prefix of `ids`


class BatchEvaluator:
    """Gives a model's logits after any contexts. One that is a prefix of another shares its row.

    Rows are padded on the right, where a causal model cannot see it. If `steps`, a lone context
    keeps the model's own cache, so that the next token after it costs one step.
    """

    def __init__(
        self, network: Network, ids: Sequence[int], opening: Opening, *, steps: bool
    ) -> None:
        self._network, self._ids, self._opening, self._steps = network, ids, opening, steps
        self.rows = self.passes = 0  # tokens run and passes, counted for benchmarks
        self.forget()

    def forget(self) -> None:
        self._encoded: Any = None
        self._held: tuple[Context, Any] | None = None

    def logits(self, contexts: Sequence[Context]) -> Iterator[tuple[Context, Logits]]:
        if self._steps and len(contexts) == 1:
            yield contexts[0], self._step(contexts[0])
            return
        for first in range(0, len(contexts), MAX_CONTEXTS):
            for batch in self._batches(self._share(contexts[first : first + MAX_CONTEXTS])):
                wanted = [context for row in batch for context in row.wanted]
                yield from zip(wanted, self._run(batch)[0], strict=True)

    def _length(self, context: Context) -> int:
        return len(self._opening.ids) + context.depth

    def _share(self, contexts: Sequence[Context]) -> list[_Row]:
        """The longest row comes first."""
        regime = self._network.architecture.regime
        waiting = set(contexts)
        rows = []
        for context in sorted(contexts, key=lambda context: -context.depth):
            if context not in waiting:
                continue
            wanted = []
            node: Context | None = context
            while node is not None:
                if node in waiting and regime(self._length(node)) == regime(self._length(context)):
                    waiting.remove(node)
                    wanted.append(node)
                node = node.parent
            ids = [self._ids[token] for token in context.tokens(context.depth)]
            rows.append(_Row(self._opening.ids + ids, wanted))
        return rows

    def _batches(self, rows: list[_Row]) -> Iterator[list[_Row]]:
        regime = self._network.architecture.regime
        batch: list[_Row] = []
        padding = 0
        for row in rows:
            width = len(batch[0].ids if batch else row.ids)
            padding += width - len(row.ids)
            if batch and (
                (len(batch) + 1) * (width + len(self._opening.encoder)) > MAX_TOKENS
                or padding > _FREE_PADDING + len(batch) * width // 8
                or regime(len(row.ids)) != regime(width)
            ):
                yield batch
                batch, padding = [], 0
            batch.append(row)
        if batch:
            yield batch

    def _run(self, batch: list[_Row], *, use_cache: bool = False) -> tuple[Logits, Any]:
        """The logits of each row's contexts in turn, and all that the model returned."""
        network, width = self._network, len(batch[0].ids)
        ids = network.tensor([row.ids + row.ids[-1:] * (width - len(row.ids)) for row in batch])
        # Counted from the end, since an adapter may put tokens of its own first.
        places = [(i, self._length(x) - 1 - width) for i, r in enumerate(batch) for x in r.wanted]
        rows, columns = map(list, zip(*places, strict=True))
        picked = False

        def pick(_: Any, inputs: tuple[Any, ...]) -> tuple[Any, ...] | None:
            """Spares the output layer, often the largest, all the positions not asked for."""
            nonlocal picked
            if len(inputs) != 1 or inputs[0].ndim != 3 or inputs[0].shape[1] < width:
                return None
            picked = True
            return (inputs[0][rows, columns][None],)

        head = network.base.get_output_embeddings()
        hook = head.register_forward_pre_hook(pick) if isinstance(head, torch.nn.Module) else None
        mask = {} if network.has_encoder else {"attention_mask": torch.ones_like(ids)}
        try:
            output = self._forward(ids, use_cache=use_cache, **mask)
        finally:
            if hook is not None:
                hook.remove()
        return to_numpy(output.logits[0] if picked else output.logits[rows, columns]), output

    def _step(self, context: Context) -> Logits:
        network, length = self._network, self._length(context)
        regime = network.architecture.regime
        held, self._held = self._held, None  # an interrupted step leaves its cache half written
        if held and held[0] is context.parent and regime(length - 1) == regime(length):
            output = self._forward(
                network.tensor([[self._ids[context.token]]]),
                use_cache=True,
                cache_position=network.tensor([length - 1]),
                **{network.cache_argument: held[1]},
            )
            logits = to_numpy(output.logits[0, -1])
        else:
            (logits,), output = self._run(self._share([context]), use_cache=True)
        cache = next((output[name] for name in CACHE_NAMES if name in output), None)
        if cache is not None and length >= network.architecture.shortest_step:
            self._held = context, cache
        return logits

    def _forward(self, ids: torch.Tensor, **inputs: Any) -> Any:
        network = self._network
        self.rows += ids.numel()
        self.passes += 1
        if not network.has_encoder:
            return network(input_ids=ids, **inputs)
        given = network.tensor([self._opening.encoder])
        if network.architecture.virtual:  # the adapter adds to the encoder's input
            inputs["input_ids"] = given.expand(len(ids), -1)
        else:
            if self._encoded is None:
                with network.running():
                    self._encoded = network.base.get_encoder()(input_ids=given, return_dict=True)
            states = self._encoded.last_hidden_state.expand(len(ids), -1, -1)
            inputs["encoder_outputs"] = type(self._encoded)(last_hidden_state=states)
        mask = torch.ones_like(given).expand(len(ids), -1)
        return network(decoder_input_ids=ids, attention_mask=mask, **inputs)
