"""What a filter's marks and a head's have in common."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from fstlm.neural.bloom.tokens import repeats, shown
from fstlm.sources.source import Source


def marked(token: str, seen: bool, keep_token: bool) -> tuple[str, ...]:
    """Returns the output for a token. The mark is first, so `next_logprobs` gives its chance."""
    mark = "<seen>" if seen else "<new>"
    return (mark, token) if keep_token else (mark,)


def marks_table(
    source: Source, rows: Sequence[Sequence[int]], seen: Sequence[bool], **columns: Any
) -> pd.DataFrame:
    cells = []
    for i, tokens in enumerate(rows):
        again = dict(repeats(tokens))
        cells += [(i, at, shown(source, token), at in again) for at, token in enumerate(tokens)]
    table = pd.DataFrame(cells, columns=["text_id", "token_id", "token", "repeat"])
    table = table.assign(seen=list(seen))
    return table.assign(false_memory=table["seen"] & ~table["repeat"], **columns)
