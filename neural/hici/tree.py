"""Incremental decoding of many contexts at once, in bounded memory.

A token needs the tokens before it in its segment, and the *summary* that the segment before left:
the keys and values of the slots and of the earlier tokens that stay visible, and the running totals
behind G. Both are cached. A summary belongs to the context that closes its segment, so every branch
from there shares it.
"""

from collections import OrderedDict, deque
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fstlm.neural.hici.layers import (
    Parts,
    Projected,
    as_bias,
    attention,
    first_entries,
    run_layers,
    slot_entries,
)
from fstlm.neural.hici.plan import Goal, Lineage, Plan
from fstlm.neural.hici.summaries import joined, totals_of
from fstlm.sources.device import Counts, running_on
from fstlm.sources.sizes import Sizes
from fstlm.sources.source import Context
from fstlm.sources.torch_source import Evaluated


class _Summary(NamedTuple):
    slots: Tensor  # their entries: layers, slots, ...
    tokens: Tensor  # the entries of the first token and of the segment, in the gated form
    totals: list[Tensor]  # for each layer: 4, d


class SegmentTree:
    """Evaluates contexts with two LRU caches. What is evicted is computed again when needed."""

    def __init__(self, parts: Parts, lineage: Lineage, sizes: Sizes, counts: Counts) -> None:
        self._parts, self._lineage = parts, lineage
        self._counts = counts
        settings, size = parts.settings, parts.backbone.lm_head.weight.element_size()
        entry = 2 * settings.kv_heads * settings.head_width
        token = settings.layers * size * (entry + settings.width)
        carried = settings.slots + settings.earlier_tokens
        summary = settings.layers * (size * entry * carried + 32 * settings.width)
        room = sizes.key_bytes // 2  # for tokens, and as much for summaries
        self._room_for_tokens = min(room // token, 4 * sizes.shared_symbols)
        self._room_for_summaries = min(room // summary, sizes.shared_symbols // 2)
        # Half of the usual pass, since all texts share one row, and each is scored on all its keys.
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
        self._first: Tensor = weight.new_empty(settings.layers, 1, *entry)  # of BOS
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
        backbone, summarisers, settings = self._parts
        self._counts.add_pass(len(plan.rows))
        fresh = self._allocate(plan)
        places = {
            node: fresh[node] if node in fresh else self._places[node] for node in plan.columns
        }
        reads, writes = (
            self._tensor([*places.values()]),
            self._tensor([places[x] for x in plan.rows]),
        )
        closed = reads[self._tensor(np.array([plan.seen_by(node) for node in plan.closers]))]
        bias, slot_bias, has_slots = self._masks(plan)
        positions = np.array([self._lineage.position(node) for node in plan.rows])
        gated = settings.form == "gated"

        def room(entries: int) -> Tensor:
            return self._entries.new_empty(settings.layers, entries, *self._entries.shape[2:])

        made = {
            node: _Summary(room(settings.slots), room(settings.earlier_tokens), [])
            for node in plan.closers
        }
        summaries = {node: made.get(node) or self._summaries[node] for node in plan.openers}

        def attend(layer: int, projected: Projected) -> Tensor:
            # A summary needs only this layer's inputs, so one pass can cross any boundaries.
            x, queries, unrotated, entries = projected
            self._inputs[layer, writes], self._entries[layer, writes] = x[0], entries[0]
            if positions.min() == 0:
                self._first[layer] = entries[0, int(positions.argmin())]
            if made and settings.slots:
                self._summarise(plan, layer, self._inputs[layer, closed], summaries)
            if made and gated:
                self._carry_tokens(plan, layer, self._entries[layer, closed], summaries)
            earlier = ((x.tokens if gated else x.slots)[layer] for x in summaries.values())
            seen = torch.cat([self._entries[layer].index_select(0, reads), *earlier])
            read = attention(queries, seen[None], bias)
            if gated and settings.slots and summaries:
                slots = torch.cat([summary.slots[layer] for summary in summaries.values()])
                recalled = attention(unrotated, slots[None], slot_bias)
                read = read + summarisers[layer].gated(recalled) * has_slots
            return read

        ids = self._tensor([[self._lineage.id(node) for node in plan.rows]])
        states = run_layers(backbone, settings, ids, positions, attend)[0]
        self._keep(fresh, summaries)
        number = {node: row for row, node in enumerate(plan.rows)}
        logits: Tensor = backbone.lm_head(states[self._tensor([number[node] for node in wanted])])
        return logits

    def _masks(self, plan: Plan) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the biases of the main and the gated attention, and the rows with slots."""
        settings, openers = self._parts.settings, plan.openers_seen()
        earlier = slots = openers.repeat(settings.slots, 1)
        if settings.earlier_tokens:
            earlier = openers.repeat(settings.earlier_tokens, 1)
            for node, number in plan.openers.items():
                if self._lineage.position(node) < settings.segment:  # which holds the first token
                    earlier[:, number * settings.earlier_tokens] = False
        has_slots = openers.any(1, keepdims=True)
        masks = np.hstack([plan.columns_seen(), earlier]), slots | ~has_slots
        bias, slot_bias = (as_bias(torch.from_numpy(mask), self._inputs) for mask in masks)
        return bias, slot_bias, torch.from_numpy(has_slots).to(self._inputs)

    def _carry_tokens(
        self, plan: Plan, layer: int, segments: Tensor, summaries: dict[Context, _Summary]
    ) -> None:
        """Fills in one layer of the closers' earlier tokens, from their segments' entries."""
        settings = self._parts.settings
        following = np.array([self._lineage.position(node) + 1 for node in plan.closers])
        firsts = first_entries(settings, self._first[layer], following // settings.segment)
        for node, first, segment in zip(plan.closers, firsts, segments, strict=True):
            summaries[node].tokens[layer] = torch.cat([first[None], segment])

    def _summarise(
        self, plan: Plan, layer: int, segments: Tensor, summaries: dict[Context, _Summary]
    ) -> None:
        """Fills in one layer of the closers' slots."""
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
            summaries[node].slots[layer] = entries

    def _allocate(self, plan: Plan) -> dict[Context, int]:
        """Finds a place for each uncached column, without evicting any that the pass reads."""
        unplaced = []
        for node in plan.columns:
            if node in self._places:
                self._places.move_to_end(node)
            else:
                unplaced.append(node)
        size, needed = self._inputs.shape[1], len(self._places) + len(unplaced)
        larger = min(2 * needed, max(self._room_for_tokens, len(plan.columns)))
        if needed > size and larger > size:
            self._inputs, self._entries = (
                torch.cat([x, x.new_empty(len(x), larger - size, *x.shape[2:])], 1)
                for x in (self._inputs, self._entries)
            )
            self._free += range(size, larger)
        while len(self._free) < len(unplaced):
            self._free.append(self._places.popitem(last=False)[1])
        return dict(zip(unplaced, reversed(self._free), strict=False))

    def _keep(self, fresh: dict[Context, int], summaries: dict[Context, _Summary]) -> None:
        """Records new cache entries. It runs after the pass, so a failed pass records none."""
        del self._free[len(self._free) - len(fresh) :]
        self._places.update(fresh)
        for node, summary in summaries.items():
            self._summaries[node] = summary
            self._summaries.move_to_end(node)
        while len(self._summaries) > max(self._room_for_summaries, len(summaries)):
            self._summaries.popitem(last=False)

    def _tensor(self, values: Any) -> Tensor:
        return torch.as_tensor(values, dtype=torch.long, device=self._inputs.device)
