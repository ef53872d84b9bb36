"""Reading a file with a text on each line."""

import re
import unicodedata
import warnings

from fstlm.corpus.decoding import open_text
from fstlm.errors import Error
from fstlm.strings import INVISIBLE

_ODD_SPACE = re.compile(r"\S{0,20}([^\S \t\v\f])\S{0,20}")


def read_lines(path: str, encoding: str | None = None) -> list[str]:
    """Returns the stripped lines of a plain or gzipped file. "-" is standard input."""
    lines = [line.strip() for line in open_text(path, encoding).lines()]
    if not any(lines):
        raise Error(f"{path!r} has no text")
    return lines


def read_texts(path: str, encoding: str | None = None) -> list[str]:
    """Returns the lines that are not blank, and warns if they may not be what was meant."""
    texts = list(filter(None, read_lines(path, encoding)))
    if len(texts) > 1 and all("\t" in text for text in texts[:50]):
        warnings.warn(
            f"{path!r} looks like a table, but its lines are scored whole, tabs and all; to score "
            "one column, name it with --column",
            stacklevel=1,
        )
    odd = next(filter(None, map(_ODD_SPACE.search, texts)), None)
    if odd:
        warnings.warn(
            f"{path!r} has U+{ord(odd[1]):04X} in {odd[0]!r}; only ASCII whitespace separates "
            "words, so replace it if those are two",
            stacklevel=1,
        )
    if hidden := next(filter(None, map(INVISIBLE.search, texts)), None):
        warnings.warn(
            f"{path!r} has the invisible U+{ord(hidden[0]):04X} in {hidden.string!r:.80}, which is "
            "scored; remove it if it is no part of the text",
            stacklevel=1,
        )
    if loose := next((x for x in texts if not unicodedata.is_normalized("NFC", x)), None):
        warnings.warn(
            f"{path!r} has text that is not in Unicode's NFC, as in {loose!r:.80}; it is scored as "
            "typed, which most models find far less likely",
            stacklevel=1,
        )
    return texts
