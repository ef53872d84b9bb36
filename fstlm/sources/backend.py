"""A source given as a function from batches of token ids to log probabilities."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fstlm.errors import Error, summary, whole_number
from fstlm.pickling import ByValue
from fstlm.sources.softmax import Softmax
from fstlm.sources.source import Context, Distribution, Source
from fstlm.sources.vocabulary import Vocabulary
from fstlm.strings import Unit, decode, encode

NextLogprobRows: TypeAlias = Callable[[list[list[int]]], ArrayLike]

_TOLERANCE = 0.02  # admits a log softmax in bfloat16


class BackendSource(Source):
    batch_size = 256
    max_live = 4096

    def __init__(
        self,
        function: NextLogprobRows,
        spellings: Sequence[str | bytes | None],
        eos: int | Iterable[int],
        max_batch: int,
        unit: Unit,
    ) -> None:
        if not callable(function):
            raise Error(f"fn must be a function of a list of contexts, not {function!r:.60}")
        given = _spellings(spellings)
        listed = eos if isinstance(eos, Iterable) and not isinstance(eos, str | bytes) else [eos]
        ends = sorted({whole_number("eos", i, least=0) for i in listed})
        ids = [i for i, data in given.items() if i not in ends]
        if not ids:
            raise Error("spellings has no token but the ends; give each id's bytes, in order")
        vocabulary = Vocabulary([decode(given[i]) for i in ids], [given[i] for i in ids], unit)
        super().__init__(getattr(function, "__name__", type(function).__name__), vocabulary)
        self._function, self._max_batch = function, max_batch
        self._ids = [ids[index] for index in vocabulary.order]
        self._width = max(ids + ends) + 1
        self._softmax = Softmax(self.name, self._ids, ends)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_function": ByValue(self._function)}

    def _evaluate(self, contexts: list[Context]) -> Iterator[tuple[Context, Distribution]]:
        for first in range(0, len(contexts), self._max_batch):
            batch = contexts[first : first + self._max_batch]
            rows = self._checked(self._function(list(map(self._as_ids, batch))), batch)
            yield from zip(batch, map(self._softmax, rows), strict=True)

    def _as_ids(self, context: Context) -> list[int]:
        return [self._ids[token] for token in context.tokens(context.depth)]

    def _checked(self, answer: Any, batch: list[Context]) -> NDArray[np.float64]:
        wanted = (
            f"return a row for each context, here {len(batch)}, of at least {self._width:,} log "
            "probabilities"
        )
        try:
            rows = np.asarray(answer, np.float64)
        except (TypeError, ValueError, RuntimeError) as error:
            raise Error(f"fn returned no array of numbers ({summary(error)}); {wanted}") from None
        if rows.ndim != 2 or len(rows) != len(batch) or rows.shape[1] < self._width:
            raise Error(f"fn returned an array of shape {rows.shape}; {wanted}")
        with np.errstate(over="ignore"):
            totals = np.exp(rows).sum(axis=1)
        for context, total in zip(batch, totals, strict=True):
            if not abs(total - 1) <= _TOLERANCE:
                ids = self._as_ids(context)
                shown = repr(ids) if len(ids) <= 8 else f"[..., {repr(ids[-8:])[1:]}"
                raise Error(
                    f"after the context {shown}, fn gave probabilities that sum to {total:.6g}; "
                    "return natural logarithms for the whole vocabulary, not logits or the top few"
                )
        return rows


def _spellings(spellings: object) -> dict[int, bytes]:
    if isinstance(spellings, Mapping | set | str | bytes) or not isinstance(spellings, Iterable):
        raise Error(f"spellings must be a list in order of id, not {spellings!r:.60}")
    given = {}
    for i, spelling in enumerate(spellings):
        if isinstance(spelling, str | bytes):
            given[i] = encode(spelling) if isinstance(spelling, str) else spelling
        elif spelling is not None:
            raise Error(f"spellings[{i}] is {spelling!r:.60}; it must be a str, bytes or None")
    return given
