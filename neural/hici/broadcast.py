"""Whole rows at once: each segment attends to a prefix of summaries, and causally to itself."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fstlm.neural.hici.layers import Parts, as_bias, attention, run_layers, slot_entries
from fstlm.neural.hici.summaries import running, totals_of


def run_rows(
    parts: Parts,
    ids: Tensor,
    lengths: Tensor,  # of the rows without their padding
    *,
    recompute: bool,
) -> Tensor:
    """The last states, as (rows, positions, d)."""
    backbone, summarisers, settings = parts
    rows, length = ids.shape
    size = min(settings.segment, length)
    count = -(-length // size)
    shifted, slots = settings.form == "shifted", settings.slots
    places = torch.arange(count * size, device=ids.device).view(count, size)
    # A segment of nothing but padding reads its first place, and nothing real reads the result.
    real = ((places < lengths[:, None, None]) | (places % size == 0)).flatten(0, 1)
    last = (lengths.clamp_min(1) - 1) // size
    order = torch.arange(count, device=ids.device).expand(rows, count)
    reach = last[:, None].expand(rows, count) if settings.form == "whole" else order

    mask = None
    if slots:
        sees = torch.ones(rows, count, 1, size, slots + size, dtype=torch.bool).tril(slots)
        sees[:, 0, ..., :slots] = not shifted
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

    def attend(number: int, *inputs: Tensor) -> Tensor:
        x, queries, entries = (x.reshape(rows * count, size, *x.shape[2:]) for x in inputs)
        if slots:
            entries = torch.cat([slot_entries(backbone, number, prefixes(number, x)), entries], 1)
        return attention(queries, entries, mask).reshape(rows, count * size, -1)

    padded, positions = functional.pad(ids, (0, count * size - length)), np.arange(count * size)
    states = run_layers(backbone, settings, padded, positions, attend, recompute=recompute)
    return states[:, :length]
