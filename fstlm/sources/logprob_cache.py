"""Next-token log probabilities, kept and summed on the device that computed them.

A search does not need whole distributions. It asks for the probabilities of ranges of tokens, such
as all those that start with `un`, after many contexts at once. The same code normalises the logits
and sums the ranges on every device, and only the answers are copied to the host. The rows stay in a
bounded cache, so a later question about the same context needs no forward pass. Only `distribution`
copies a whole row.

A row holds three levels: the tokens in the vocabulary's order, the masses of blocks of 32 tokens,
and those of blocks of 32 blocks. Any range is then a short sum with nothing subtracted, so a range
of rare tokens is as accurate as one of likely tokens. All values are logarithms, so float32 holds
the rarest token and no device needs float64. A possible token has a probability of at least
`SMALLEST`.

The terms of an answer are added as integers, so the order in which a GPU adds them does not change
the result. On MPS they are added as floats.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from fstlm.sources.device import Counts, enlarged, explaining_memory
from fstlm.sources.sizes import Sizes
from fstlm.sources.softmax import MASKED, UNDERFLOW, require_finite
from fstlm.sources.source import MAX_CACHED_CONTEXTS, SMALLEST, Context, Distribution

_BLOCK = 32  # a power of two
_FIXED_POINT = 2.0**36  # leaves room in int64 for 2**27 terms


class Columns:
    """Which of a network's logits make a row.

    Args:
        ids: The network's id for each token of the vocabulary.
        ends: The ids that end a text, which are added up. All other ids are excluded.
    """

    def __init__(self, name: str, ids: Sequence[int], ends: Sequence[int]) -> None:
        self.name, self.eos, self.ends = name, len(ids), list(ends)
        self.blocks = self.eos // _BLOCK + 1
        self.ids = np.full(self.blocks * _BLOCK, ids[0])  # padded to whole blocks
        self.ids[: self.eos + bool(ends)] = [*ids, *ends[:1]]


class LogprobCache:
    """A ring buffer of rows, in which a new row replaces the oldest.

    Attributes:
        rows: The row of each context that is held.
        capacity: The most rows that it holds.
    """

    def __init__(self, columns: Columns, sizes: Sizes, counts: Counts) -> None:
        self._columns, self._counts = columns, counts
        tokens, blocks = len(columns.ids), columns.blocks
        self._levels = 0, tokens, tokens + blocks  # where each starts in a row
        self._width = tokens + blocks + -(-blocks // _BLOCK)
        self.capacity = min(max(sizes.logprob_bytes // (4 * self._width), 1), MAX_CACHED_CONTEXTS)
        self._together = max(sizes.softmax_bytes // (4 * self._width), 1)
        self.forget()

    def forget(self) -> None:
        self.rows: dict[Context, int] = {}
        self._owners: dict[int, Context] = {}
        self._next = 0
        self._table = torch.empty(0, self._width, dtype=torch.float32)

    @torch.inference_mode()
    def store(self, contexts: Sequence[Context], logits: Tensor) -> None:
        """Normalises a row of logits for each context. There may be at most `capacity`."""
        with explaining_memory(logits.device):
            self._reserve(min(self._next + len(contexts), self.capacity), logits.device)
            done = 0
            while done < len(contexts):
                first = self._next
                count = min(len(contexts) - done, self._together, self.capacity - first)
                rows = range(first, first + count)
                for row in rows:
                    if (old := self._owners.get(row)) and self.rows.get(old) == row:
                        del self.rows[old]
                self._normalise(logits[done : done + count], self._table[first : first + count])
                # Only now, so that an interruption leaves no half-written row in use.
                self._owners.update(zip(rows, contexts[done : done + count], strict=True))
                self.rows.update(zip(contexts[done : done + count], rows, strict=True))
                self._next, done = (first + count) % self.capacity, done + count

    def _reserve(self, rows: int, device: torch.device) -> None:
        if not len(self._table):
            self._table = self._table.to(device)
            self._ids = torch.from_numpy(self._columns.ids).to(device, torch.int32)
            self._starts = torch.tensor(self._levels, device=device)[:, None]
            self._spans = torch.tensor([1, _BLOCK, _BLOCK**2], device=device)[:, None]
        if len(self._table) < rows:
            self._table = enlarged(self._table, rows, self.capacity)

    def _normalise(self, logits: Tensor, rows: Tensor) -> None:
        columns, (_, second, third) = self._columns, self._levels
        scores = logits.index_select(1, self._ids).float()
        if len(columns.ends) > 1:
            scores[:, columns.eos] = logits[:, columns.ends].float().logsumexp(1)
        top = scores.amax(1, keepdim=True)
        least = float(self._counts.to_host(scores.sub_(top).amin()))
        if math.isnan(least):
            for value in self._counts.to_host(top).ravel():
                require_finite(columns.name, value)
        scores[:, columns.eos + bool(columns.ends) :] = -math.inf
        tokens, blocks = rows[:, :second], rows[:, second:third]
        if least > UNDERFLOW:
            terms = scores.mul(math.log2(math.e)).exp2_()  # twice as fast as exp on a CPU
            sums = terms.view(len(rows), -1, _BLOCK).sum(2)
            total = sums.sum(1, keepdim=True).log_()
            torch.sub(scores, total, out=tokens)
            torch.sub(sums.log_(), total, out=blocks)
        else:  # Pythia's logits span 800 nats
            logs = (scores - scores.logsumexp(1, keepdim=True)).clamp_(min=math.log(SMALLEST))
            tokens.copy_(logs.masked_fill_(scores <= MASKED, -math.inf))
            blocks.copy_(logs.view(len(rows), -1, _BLOCK).logsumexp(2))
        whole = pad(blocks, (0, -columns.blocks % _BLOCK), value=-math.inf)
        rows[:, third:] = whole.reshape(len(rows), -1, _BLOCK).logsumexp(2)

    @torch.inference_mode()
    def log_masses(self, ranges: NDArray[np.int64], size: int) -> Tensor:
        """Returns each slot's log mass. The four rows of `ranges` are row, low, high and slot."""
        device = self._table.device
        # Most ranges are one token, which need not be cut into pieces.
        is_one = ranges[2] - ranges[1] == 1
        ones = np.array([(ranges[0] * self._width + ranges[1])[is_one], ranges[3][is_one]])
        with explaining_memory(device):
            row, low, high, slot = torch.from_numpy(ranges.compress(~is_one, axis=1)).to(device)
            starts, lengths = self._pieces(low, high)  # 2, levels, ranges
            starts, lengths = (starts + row * self._width).view(-1), lengths.view(-1)
            piece = torch.repeat_interleave(lengths)  # for each term
            self._counts.copied_bytes += 8  # the host had to learn how many terms there are
            places = (starts + lengths - lengths.cumsum(0)).index_select(0, piece)
            places += torch.arange(len(piece), device=device)
            slots = slot.repeat(2 * len(self._levels)).index_select(0, piece)
            more = torch.from_numpy(ones).to(device)
            places, slots = torch.cat([places, more[0]]), torch.cat([slots, more[1]])
            return _logsumexp_by(self._table.view(-1).index_select(0, places), slots, size)

    def _pieces(self, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
        """Cuts each range into runs: at each level, the two beside what the level above covers."""
        first = (low + (self._spans - 1)) // self._spans  # the whole blocks within each range
        last = high // self._spans
        left_end = torch.minimum((first + (_BLOCK - 1)) & -_BLOCK, last)
        left_end[-1] = last[-1]  # nothing is above the top level
        right = torch.maximum(last & -_BLOCK, left_end)
        starts = torch.stack([first, right])
        lengths = (torch.stack([left_end, last]) - starts).clamp_(min=0)
        return starts + self._starts, lengths

    def top_tokens(
        self, context: Context, low: int, high: int, count: int
    ) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        best = self._table[self.rows[context], low:high].topk(min(count, high - low))
        logs = self._counts.to_host(best.values).astype(np.float64)
        tokens = self._counts.to_host(best.indices.int()).astype(np.int64) + low
        order = np.lexsort((tokens, -logs))[: np.count_nonzero(logs > -np.inf)]
        return tokens[order], logs[order]

    def distribution(self, context: Context) -> Distribution:
        logs = self._counts.to_host(self._table[self.rows[context], : self._columns.eos + 1])
        fits = logs.min() > UNDERFLOW
        found: Distribution = np.exp(logs, dtype=np.float32 if fits else np.float64)
        if not fits:  # float32 has rounded the floor
            found[(logs > -np.inf) & (logs <= np.float32(math.log(SMALLEST)))] = SMALLEST
        return found


def _logsumexp_by(logs: Tensor, slots: Tensor, size: int) -> Tensor:
    """The log of the sum of the terms in each slot, each scaled by its own slot's largest."""
    top = logs.new_full((size,), torch.finfo(logs.dtype).min)
    top.scatter_reduce_(0, slots, logs, "amax")
    terms = (logs - top.index_select(0, slots)).exp_().mul_(_FIXED_POINT)
    # A GPU adds in any order, which changes a sum of floats but not one of integers.
    if not terms.is_mps:  # which cannot scatter 64 bits
        terms = terms.long()
    sums = terms.new_zeros(size).scatter_add_(0, slots, terms)
    return sums.float().div_(_FIXED_POINT).log_().add_(top)
