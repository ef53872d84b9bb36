"""Word surprisal: -log2 P(the word, then a boundary | all output before it)."""

import math
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator

from fstlm.inference.alignment import Word, align
from fstlm.inference.batching import run_searches
from fstlm.inference.pipeline import Pipeline
from fstlm.inference.search import Scores, Search
from fstlm.inference.settings import Settings
from fstlm.inference.target import Target
from fstlm.strings import decode


def word_surprisals(
    pipeline: Pipeline,
    settings: Settings,
    texts: Iterable[bytes],
    progress: Callable[[int], object],
) -> Iterator[list[tuple[str, float]]]:
    """For each text, its words as typed with their bits. `progress` is told of finished words."""
    waiting: deque[tuple[list[Word], _Counter]] = deque()

    def searches() -> Iterator[Search]:
        for raw in texts:
            output, words = align(pipeline, raw)
            boundaries = {word.end for word in words if word.bounded}
            # The last word's boundary is asked as a question, so what follows it plays no part.
            length = max((word.end for word in words if word.start < word.end), default=0)
            counter = _Counter(words, progress)
            waiting.append((words, counter))
            target = Target(output[:length], boundaries)
            yield Search(pipeline, settings, target, raw=raw, progress=counter.reach)

    for text_id, scores in enumerate(run_searches(pipeline.source, searches())):
        words, counter = waiting.popleft()
        counter.reach(math.inf)
        rows = [(decode(word.typed), _bits(word, scores)) for word in words]
        impossible = next((word for word, bits in rows if bits == math.inf), None)
        if impossible is not None:
            warnings.warn(
                f"the model cannot write text {text_id} as far as {impossible!r:.60}, so the "
                "surprisal from there on is inf; its tokens may lack one of the characters",
                RuntimeWarning,
                stacklevel=1,
            )
        yield rows


def _bits(word: Word, scores: Scores) -> float:
    if word.start == word.end:
        return math.nan
    after = (
        scores.boundaries.get(word.end, -math.inf) if word.bounded else scores.prefixes[word.end]
    )
    if after == -math.inf:
        return math.inf
    return max(0.0, float(scores.prefixes[word.start] - after) / math.log(2))


class _Counter:
    """Reports each word once, when a search first passes its end."""

    def __init__(self, words: list[Word], progress: Callable[[int], object]) -> None:
        self._ends, self._progress = deque(word.end for word in words), progress

    def reach(self, position: float) -> None:
        while self._ends and self._ends[0] <= position:
            self._ends.popleft()
            self._progress(1)
