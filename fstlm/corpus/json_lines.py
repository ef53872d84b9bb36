"""JSON Lines: an object on each line, whose keys are the columns."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any

from fstlm.corpus.cells import MAX_COLUMNS, Absent, Spelled, TableRow, as_text, spelled
from fstlm.corpus.decoding import TextFile
from fstlm.corpus.delimited import MAX_LINE
from fstlm.errors import Error, LimitError

_JSON_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?|NaN|-?Infinity")


def json_columns(file: TextFile) -> list[str]:
    """Returns every key, in the order in which they first appear."""
    columns: dict[str, object] = {}
    for _, entries in _objects(file):
        columns |= dict.fromkeys(entries)
        if len(columns) > MAX_COLUMNS:
            raise LimitError(f"{file.path!r} has over {MAX_COLUMNS:,} keys, which is the limit")
    if not columns:
        raise Error(f"{file.path!r} has no rows")
    return list(columns)


def json_rows(file: TextFile, columns: Sequence[str]) -> Iterator[TableRow]:
    absent = Absent()
    for number, entries in _objects(file):
        yield TableRow(number, [entries.get(column, absent) for column in columns])


def write_json_lines(
    file: IO[bytes], columns: Sequence[str], rows: Iterable[Sequence[object]]
) -> None:
    keys = [_dump(key) for key in _distinct(columns)]
    for row in rows:
        pairs = [
            f"{key}: {_dump(cell)}"
            for key, cell in zip(keys, row, strict=True)
            if not isinstance(cell, Absent)
        ]
        # Python's escape for a lone surrogate is also JSON's.
        file.write(("{" + ", ".join(pairs) + "}\n").encode("utf-8", "backslashreplace"))


def _objects(file: TextFile) -> Iterator[tuple[int, dict[str, Any]]]:
    decoder = json.JSONDecoder(
        parse_float=_number, parse_constant=_number, object_pairs_hook=_without_repeats
    )
    for number, line in enumerate(file.lines(MAX_LINE), 1):
        if not line.strip():
            continue
        try:
            entries = decoder.decode(line.strip())
            if not isinstance(entries, dict):
                raise ValueError(f"it is {line.strip()!r:.40}")
        except (ValueError, RecursionError) as error:
            cause = str(error).replace("line 1 column", "column")
            raise Error(
                f"line {number} of {file.path!r} is not a JSON object ({cause}); JSON Lines has "
                'one whole object, such as {"word": "Owls"}, on each line, and no list around them'
            ) from None
        yield number, entries


def _number(text: str) -> float:
    return spelled(float(text), text)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    entries = dict(pairs)
    if len(entries) < len(pairs):
        key = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise ValueError(f"it has the key {key!r:.60} twice")
    return entries


def _distinct(columns: Sequence[str]) -> list[str]:
    """Makes names unique by appending .1, .2 and so on, as pandas does."""
    taken, keys = set(columns), dict[str, None]()
    for column in columns:
        key, repeat = column, 0
        while key in keys or (repeat and key in taken):
            repeat += 1
            key = f"{column}.{repeat}"
        keys[key] = None
    return list(keys)


def _dump(cell: object) -> str:
    if isinstance(cell, Spelled) and _JSON_NUMBER.fullmatch(cell.typed):
        return cell.typed
    if isinstance(cell, float) and not math.isfinite(cell):  # which JSON cannot spell
        cell = None if math.isnan(cell) else "Inf" if cell > 0 else "-Inf"
    return json.dumps(cell, ensure_ascii=False, default=as_text)
