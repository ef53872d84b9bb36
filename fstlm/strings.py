"""Symbols and strings, and how users' values turn into them."""

import enum
import re
from collections.abc import Iterable, Sequence
from typing import Final, Literal, TypeAlias, TypeVar

from fstlm.errors import Error

Label: TypeAlias = int | str
"""A byte, or the name of a symbol. Negative numbers are the markers below."""

String: TypeAlias = tuple[Label, ...]
Unit: TypeAlias = Literal["byte", "token"]
Text: TypeAlias = str | bytes | Sequence[str]
Output: TypeAlias = bytes | tuple[str, ...]
_S = TypeVar("_S", String, bytes)

END: Final = -1  # follows the last symbol of a complete string
CUT: Final = -2  # stands for output that no longer matters to a target
BOUNDARY: Final = -3  # whitespace or END

WHITESPACE: Final = b" \t\n\r\x0b\x0c"
BOUNDARIES: Final[frozenset[Label]] = frozenset([*WHITESPACE, END])
# Characters that pasting leaves in a text. The joiners are not here, since some scripts need them.
INVISIBLE: Final = re.compile("[\xad\u200b\u2060\ufeff]")


class EndOfString(enum.Enum):
    """The type of `fstlm.EOS`."""

    EOS = "EOS"

    def __repr__(self) -> str:
        return "EOS"

    __str__ = __repr__


EOS: Final = EndOfString.EOS
"""The end of a string. It is a key in `NextLogprobs`, and in what a model's function returns."""


def encode(text: str) -> bytes:
    """Encodes text as UTF-8. Python's escapes for undecodable bytes become those bytes."""
    try:
        return text.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError as error:
        raise Error(
            f"the text has the lone surrogate {text[error.start]!r} at index {error.start}, "
            "which UTF-8 cannot spell; remove it, or pass bytes"
        ) from None


def decode(data: bytes) -> str:
    """The inverse of `encode`."""
    return data.decode("utf-8", "surrogateescape")


def as_bytes(text: object) -> bytes:
    """Converts a user's text to bytes."""
    if isinstance(text, str):
        return encode(text)
    if isinstance(text, bytes | bytearray):
        return bytes(text)
    raise Error(f"expected text as str or bytes, not the {type(text).__name__} {text!r:.60}")


def as_string(text: object, unit: Unit) -> Output:
    """Converts a user's value to a string of bytes or of named symbols."""
    if unit == "byte":
        return as_bytes(text)
    if isinstance(text, tuple | list) and all(isinstance(symbol, str) for symbol in text):
        return tuple(text)
    if text == "":
        return ()
    raise Error(f"expected a tuple of symbols such as ('a', 'b'), not {text!r:.60}")


def as_unit(unit: object) -> Unit:
    if unit not in ("byte", "token"):
        raise Error(f"unit={unit!r:.60} must be 'byte' or 'token'")
    return "byte" if unit == "byte" else "token"


def as_symbol(label: Label) -> bytes | str:
    """Returns one label in the form that users see."""
    return label if isinstance(label, str) else bytes([label])


def pack(labels: Iterable[Label], unit: Unit) -> Output:
    """Returns labels in the form that users see: bytes, or a tuple of names."""
    return bytes(map(int, labels)) if unit == "byte" else tuple(map(str, labels))


def quote(labels: Iterable[Label], unit: Unit) -> str:
    """Quotes a string for a message, as text if it is valid UTF-8."""
    string = pack(labels, unit)
    try:
        return repr(string.decode() if isinstance(string, bytes) else string)
    except UnicodeDecodeError:
        return repr(string)


def visible(text: str) -> str:
    """Replaces control characters, invisible ones and undecodable bytes by their escapes."""
    return "".join(map(_visible, text))


def _visible(character: str) -> str:
    if "\udc80" <= character <= "\udcff":
        return f"\\x{ord(character) - 0xDC00:02x}"
    if character.isprintable() or character in "\u00a0\u200c\u200d":  # these belong to words
        return character
    return character.encode("unicode_escape").decode()


def readable_first(label: Label) -> tuple[int, Label]:
    """A sort key that makes counterexamples use letters and digits where they can."""
    if isinstance(label, str):
        return 3, label
    if 32 < label < 127:
        return (0 if chr(label).isalnum() else 1), label
    return 2, label


def common_prefix(first: _S, second: _S) -> _S:
    """Returns the longest string that both start with."""
    for index, (a, b) in enumerate(zip(first, second, strict=False)):
        if a != b:
            return first[:index]
    return first[: len(second)]
