"""The pass over whole rows, in which a segment attends to its prefix and causally to itself."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fstlm.neural.hici.layers import (
    Parts,
    Projected,
    as_bias,
    attention,
    first_entries,
    run_layers,
    slot_entries,
)
from fstlm.neural.hici.summaries import running, totals_of


def run_rows(
    parts: Parts,
    ids: Tensor,
    lengths: Tensor,  # of the rows without their padding
    *,
    recompute: bool,
) -> Tensor:
    """Returns the last hidden states, of the shape (rows, positions, width)."""
    backbone, summarisers, settings = parts
    rows, length = ids.shape
    size = min(settings.segment, length)
    count = -(-length // size)
    gated, slots = settings.form == "gated", settings.slots
    shifted = gated or settings.form == "shifted"
    places = torch.arange(count * size, device=ids.device).view(count, size)
    # A segment that is all padding attends to its first position. No real token uses the result.
    real = ((places < lengths[:, None, None]) | (places % size == 0)).flatten(0, 1)
    last = (lengths.clamp_min(1) - 1) // size
    order = torch.arange(count, device=ids.device).expand(rows, count)
    reach = last[:, None].expand(rows, count) if settings.form == "whole" else order

    mask, before = None, 1 + size if gated else slots
    if before:
        sees = torch.ones(rows, count, 1, size, before + size, dtype=torch.bool).tril(before)
        sees[:, 0, ..., :before] = not shifted
        if gated:
            sees[:, 1:2, ..., 0] = False  # there the first token is in the previous segment
        mask = as_bias(sees.flatten(0, 1), backbone.lm_head.weight)

    def prefixes(number: int, x: Tensor) -> Tensor:
        summariser = summarisers[number]
        local = summariser.construct(x, None if shifted else real)  # segments, M, d
        totals = running(totals_of(local).view(rows, count, 4, -1))
        totals = totals[torch.arange(rows, device=ids.device)[:, None], reach]
        found: Tensor = summariser.prefix(local, totals.flatten(0, 1), reach.flatten() + 1)
        if shifted:
            found = functional.pad(found.view(rows, count, slots, -1), (0, 0, 0, 0, 1, -1))
        return found.reshape(rows * count, slots, -1)

    def earlier_tokens(entries: Tensor) -> Tensor:
        first = first_entries(settings, entries[:, :1], np.arange(count))
        previous = torch.unflatten(entries.roll(size, 1), 1, (count, size))
        return torch.cat([first[:, :, None], previous], 2).flatten(0, 1)

    def attend(number: int, projected: Projected) -> Tensor:
        x, queries, unrotated, entries = (
            x.reshape(rows * count, size, *x.shape[2:]) for x in projected
        )
        prefix = slot_entries(backbone, number, prefixes(number, x)) if slots else entries[:, :0]
        earlier = earlier_tokens(projected.entries) if gated else prefix
        read = attention(queries, torch.cat([earlier, entries], 1), mask)
        if gated and slots:
            recalled = attention(unrotated, prefix, entries.new_zeros(size, slots))
            read = read + summarisers[number].gated(recalled) * (order > 0).reshape(-1, 1, 1)
        return read.reshape(rows, count * size, -1)

    padded, positions = functional.pad(ids, (0, count * size - length)), np.arange(count * size)
    states = run_layers(backbone, settings, padded, positions, attend, recompute=recompute)
    return states[:, :length]
