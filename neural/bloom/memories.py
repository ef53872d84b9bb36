"""Marking tokens as seen or new, by an attention head."""

from collections.abc import Iterable, Sequence
from numbers import Real

import numpy as np
import pandas as pd

from fstlm.automata.transducer import Transducer
from fstlm.errors import Error, LimitError
from fstlm.model import LanguageModel, exclusive
from fstlm.neural.bloom.heads import Head, Heads, as_heads, names
from fstlm.neural.bloom.marks import marked, marks_table
from fstlm.neural.bloom.statistics import CUTOFF, Array
from fstlm.neural.bloom.subject import Subject
from fstlm.neural.bloom.tokens import shown, tokenize_all

WINDOW = 1024  # tokens; when it is full, its later half is kept
MAX_BRANCHES = 300  # passes for the tokens that may follow one state


@exclusive
def mark_by_head(
    lm: LanguageModel, texts: str | Iterable[str], head: Heads, *, cutoff: float = CUTOFF
) -> pd.DataFrame:
    """Marks each token as seen or new, by where an attention head looks from it.

    The attention to all the occurrences of each earlier token is added up. The token is marked as
    seen if the largest sum is above `cutoff`. This rule is ours, not the paper's. The head sees at
    most 1,024 tokens, or the model's window if that is shorter. When the window is full, its later
    half is kept.

    The table has a row for each token, with the columns of `mark_by_filter` from `text_id` to
    `false_memory`, and these:

    - `attention`: The largest sum.
    - `recalled`: The earlier token that has that sum, if this one is marked as seen.

    Args:
        lm: A causal Hugging Face model.
        texts: One text or several.
        head: One head, such as `"L0H1"`.
        cutoff: A number between 0 and 1.
    """
    subject, heads, size = _prepare(lm, head, cutoff)
    rows = tokenize_all(subject.source, texts)
    windows, places = [], []  # a place is a text, the window's start in it, and its first new token
    for i, tokens in enumerate(rows):
        for low in range(0, len(tokens), size - size // 2):
            first = size // 2 if low else 0
            if low + first < len(tokens):
                windows.append(tokens[low : low + size])
                places.append((i, low, first))
    found = [[(0.0, 0)] * len(tokens) for tokens in rows]
    for number, (weights,) in subject.attention(windows, heads):
        (i, low, first), window = places[number], windows[number]
        for at in range(first, len(window)):
            found[i][low + at] = _recall(window[:at], weights[at])
    flat = [recall for text in found for recall in text]
    return marks_table(
        subject.source,
        rows,
        [weight > cutoff for weight, _ in flat],
        attention=[weight for weight, _ in flat],
        recalled=[shown(subject.source, x) if weight > cutoff else None for weight, x in flat],
    )


@exclusive
def head_filter(
    lm: LanguageModel, head: Heads, *, cutoff: float = CUTOFF, keep_tokens: bool = True
) -> Transducer:
    """Returns a transducer like `bloom_filter` that writes the marks of `mark_by_head`.

    It reads the names of the tokens of `lm`. Each step is a forward pass, so a search through it
    raises `LimitError` for a vocabulary of over 300 tokens. `head` and `cutoff` are as for
    `mark_by_head`, and `keep_tokens` is as for `bloom_filter`.
    """
    subject, heads, size = _prepare(lm, head, cutoff)
    numbers = {name: token for token, name in enumerate(subject.source.vocabulary.names)}
    tried: dict[tuple[int, ...], set[str]] = {}  # from the latest state alone

    def step(state: tuple[int, ...], name: str) -> tuple[tuple[str, ...], tuple[int, ...]]:
        if name not in numbers:
            raise Error(
                f"{name!r:.60} is no token of {subject.name!r}; a model loaded with unit='token' "
                "gives a text's tokens with transform"
            )
        if state not in tried:
            tried.clear()
        tried.setdefault(state, set()).add(name)
        if len(tried[state]) > MAX_BRANCHES:
            tried.clear()
            raise LimitError(
                f"a head takes a forward pass for each token that may come next, and there are "
                f"over {MAX_BRANCHES}; apply it to a text's tokens, or use bloom_filter"
            )
        before = state if len(state) < size else state[size - size // 2 :]
        after = (*before, numbers[name])
        ((_, weights),) = subject.attention([after], heads)
        return marked(name, _recall(before, weights[0, -1])[0] > cutoff, keep_tokens), after

    return Transducer.from_step(step, (), unit="token")


def _prepare(lm: LanguageModel, head: Heads, cutoff: float) -> tuple[Subject, list[Head], int]:
    if not isinstance(cutoff, Real) or not 0 < cutoff < 1:
        raise Error(f"cutoff={cutoff!r:.60} must be a number between 0 and 1")
    heads = as_heads(head)
    if len(heads) > 1:
        raise Error(f"marks come from one head; choose one of {names(heads):.100}")
    subject = Subject(lm)
    return subject, subject.heads(heads), min(WINDOW, subject.room)


def _recall(before: Sequence[int], weights: Array) -> tuple[float, int]:
    """Returns the most attention that one token's occurrences get together, and that token."""
    if not before:
        return 0.0, 0
    tokens, which = np.unique(before, return_inverse=True)
    sums = np.bincount(which, weights[: len(before)])
    return float(sums.max()), int(tokens[sums.argmax()])
