"""Incremental decoding of many contexts at once, in bounded memory.

A token needs the tokens before it in its segment, and the *summary* that the segment before left:
the prefix's keys and values, and the running totals behind G. Both are cached. A summary belongs
to the context that closes its segment, so every branch from there shares it.
"""

from collections import OrderedDict, deque
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fstlm.neural.hici.layers import Parts, as_bias, attention, run_layers, slot_entries
from fstlm.neural.hici.plan import Goal, Lineage, Plan
from fstlm.neural.hici.summaries import joined, totals_of
from fstlm.sources.device import Counts, running_on
from fstlm.sources.sizes import Sizes
from fstlm.sources.source import Context
from fstlm.sources.torch_source import Evaluated


class _Summary(NamedTuple):
    entries: Tensor  # layers, slots, ...
    totals: list[Tensor]  # for each layer: 4, d


class SegmentTree:
    """What is unused for longest leaves the caches, and is computed again if it is needed."""

    def __init__(self, parts: Parts, lineage: Lineage, sizes: Sizes, counts: Counts) -> None:
        self._parts, self._lineage = parts, lineage
        self._counts = counts
        settings, size = parts.settings, parts.backbone.lm_head.weight.element_size()
        entry = 2 * settings.kv_heads * settings.head_width
        token = settings.layers * size * (entry + settings.width)
        summary = settings.layers * (size * entry * settings.slots + 32 * settings.width)
        room = sizes.key_bytes // 2  # for tokens, and as much for summaries
        self._room_for_tokens = min(room // token, 4 * sizes.shared_symbols)
        self._room_for_summaries = min(room // summary, sizes.shared_symbols // 2)
        # Half of the usual pass, since all texts share one row and pay for each other's keys.
        fits = sizes.pass_bytes // (size * settings.rows)
        self._pass_tokens = max(min(sizes.pass_tokens // 2, fits), 1)
        self.forget()

    def forget(self) -> None:
        self._places: OrderedDict[Context, int] = OrderedDict()
        self._summaries: OrderedDict[Context, _Summary] = OrderedDict()
        self._free: list[int] = []
        settings, weight = self._parts.settings, self._parts.backbone.lm_head.weight
        entry = 2, settings.kv_heads, settings.head_width
        self._entries: Tensor = weight.new_empty(settings.layers, 0, *entry)  # at each place
        self._inputs: Tensor = weight.new_empty(settings.layers, 0, settings.width)

    def logits(self, contexts: Sequence[Context]) -> Iterator[Evaluated]:
        pending = set(contexts)
        waiting = deque(Goal(context, closes=False) for context in contexts)
        while pending:
            plan = Plan(
                self._lineage,
                self._parts.settings,
                self._places,
                self._summaries,
                self._pass_tokens,
            )
            plan.take(waiting, pending)
            wanted = [node for node in plan.rows if node in pending]
            try:
                with torch.inference_mode(), running_on(self._inputs.device):
                    logits = self._run(plan, wanted)
            except KeyboardInterrupt:  # perhaps between two steps of the bookkeeping
                self.forget()
                raise
            pending.difference_update(wanted)
            yield Evaluated(wanted, logits)

    def _run(self, plan: Plan, wanted: list[Context]) -> Tensor:
        backbone, _, settings = self._parts
        self._counts.add_pass(len(plan.rows))
        fresh = self._claim(plan)
        places = {
            node: fresh[node] if node in fresh else self._places[node] for node in plan.columns
        }
        reads, writes = (
            self._tensor([*places.values()]),
            self._tensor([places[x] for x in plan.rows]),
        )
        closed = reads[self._tensor(np.array([plan.seen_by(node) for node in plan.closers]))]
        bias = as_bias(torch.from_numpy(plan.mask()), self._inputs)
        made = {
            node: _Summary(
                self._entries.new_empty(settings.layers, settings.slots, *self._entries.shape[2:]),
                [],
            )
            for node in plan.closers
        }
        summaries = {node: made.get(node) or self._summaries[node] for node in plan.openers}

        def attend(layer: int, x: Tensor, queries: Tensor, entries: Tensor) -> Tensor:
            # A summary needs only this layer's inputs, so one pass can cross any boundaries.
            self._inputs[layer, writes], self._entries[layer, writes] = x[0], entries[0]
            if made:
                self._summarise(plan, layer, self._inputs[layer, closed], summaries)
            prefixes = (summary.entries[layer] for summary in summaries.values())
            seen = torch.cat([self._entries[layer].index_select(0, reads), *prefixes])
            return attention(queries, seen[None], bias)

        ids = self._tensor([[self._lineage.id(node) for node in plan.rows]])
        positions = np.array([self._lineage.position(node) for node in plan.rows])
        states = run_layers(backbone, settings, ids, positions, attend)[0]
        self._keep(fresh, summaries)
        number = {node: row for row, node in enumerate(plan.rows)}
        logits: Tensor = backbone.lm_head(states[self._tensor([number[node] for node in wanted])])
        return logits

    def _summarise(
        self, plan: Plan, layer: int, segments: Tensor, summaries: dict[Context, _Summary]
    ) -> None:
        """Fills in one layer of the closers' summaries."""
        backbone, summarisers, settings = self._parts
        local = summarisers[layer].construct(segments)
        for node, own in zip(plan.closers, totals_of(local), strict=True):
            opener = plan.opener(node)
            before = None if opener is None else summaries[opener].totals[layer]
            summaries[node].totals.append(own.clone() if before is None else joined(before, own))
        totals = torch.stack([summaries[node].totals[layer] for node in plan.closers])
        counts = [self._lineage.position(node) // settings.segment + 1 for node in plan.closers]
        slots = summarisers[layer].prefix(local, totals, self._tensor(counts))
        for node, entries in zip(plan.closers, slot_entries(backbone, layer, slots), strict=True):
            summaries[node].entries[layer] = entries

    def _claim(self, plan: Plan) -> dict[Context, int]:
        """A place for each column that has none, sparing those that the pass reads."""
        homeless = []
        for node in plan.columns:
            if node in self._places:
                self._places.move_to_end(node)
            else:
                homeless.append(node)
        size, needed = self._inputs.shape[1], len(self._places) + len(homeless)
        larger = min(2 * needed, max(self._room_for_tokens, len(plan.columns)))
        if needed > size and larger > size:
            self._inputs, self._entries = (
                torch.cat([x, x.new_empty(len(x), larger - size, *x.shape[2:])], 1)
                for x in (self._inputs, self._entries)
            )
            self._free += range(size, larger)
        while len(self._free) < len(homeless):
            self._free.append(self._places.popitem(last=False)[1])
        return dict(zip(homeless, reversed(self._free), strict=False))

    def _keep(self, fresh: dict[Context, int], summaries: dict[Context, _Summary]) -> None:
        """Only after the pass, so that a failed one leaves nothing half-written in use."""
        del self._free[len(self._free) - len(fresh) :]
        self._places.update(fresh)
        for node, summary in summaries.items():
            self._summaries[node] = summary
            self._summaries.move_to_end(node)
        while len(self._summaries) > max(self._room_for_summaries, len(summaries)):
            self._summaries.popitem(last=False)

    def _tensor(self, values: Any) -> Tensor:
        return torch.as_tensor(values, dtype=torch.long, device=self._inputs.device)
