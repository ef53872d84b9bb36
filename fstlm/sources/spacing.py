"""The spaces that tokens spell only to mark words, and that are no part of the text."""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

_MORE = rb"[\x80-\xbf]"
# Han, kana, and their punctuation and full-width forms, as a pattern for each byte of their UTF-8.
_UNSPACED = (
    (rb"\xe3", rb"[\x80-\x83\x90-\xbf]", _MORE),
    (rb"[\xe4-\xe9]", _MORE, _MORE),
    (rb"\xef", rb"[\xa4-\xab\xbc-\xbf]", _MORE),
    (rb"\xf0", rb"[\xa0-\xaf]", _MORE, _MORE),
)
UNSPACED = re.compile(b"|".join(map(b"".join, _UNSPACED)))
_SPACE = 0x20


class Place(NamedTuple):
    """A state of the machine that deletes those spaces."""

    deletes: bool  # whether a space that comes next is deleted
    must_attach: bool | None = None  # after a space: whether it was deleted for what comes next
    rest: tuple[bytes, ...] = ()  # the patterns that would complete an unspaced character


class Spacing(NamedTuple):
    """The rules for deleting those spaces.

    Each rule deletes one space only if the tokens write one, so no probability is lost.

    Attributes:
        prefix: Delete a space at the very start.
        suffix: Delete a space at the very end.
        attached: With `suffix`, delete a space before any of these bytes.
        unspaced: Delete a space after a Chinese or Japanese character.
    """

    prefix: bool = False
    suffix: bool = False
    attached: bytes = b""
    unspaced: bool = False

    @property
    def is_plain(self) -> bool:
        """Whether it deletes at most a dummy prefix."""
        return not any(self[1:])

    def text(self, spelled: bytes) -> bytes:
        if self.is_plain:
            return spelled.removeprefix(b" " * self.prefix)
        return _pattern(self).sub(b"", spelled)

    def deleted(self, spelled: bytes) -> list[int]:
        """Returns the offsets of the spaces that `text` leaves out."""
        return [match.start() for match in _pattern(self).finditer(spelled)]

    def moves(self, place: Place, byte: int) -> Iterator[tuple[bool, Place]]:
        """Yields the moves of a machine that computes `text` by guessing what follows a space.

        A move says whether the byte is kept, and gives the next state.
        """
        if place.must_attach not in (None, byte in self.attached):
            return
        if byte != _SPACE:
            ways = (place.rest, *_UNSPACED) if self.unspaced else ()
            found = next((way for way in ways if way and re.match(way[0], bytes([byte]))), ())
            yield True, Place(len(found) == 1, None, found[1:])
        elif place.deletes or not self.suffix:
            yield not place.deletes, Place(False)
        else:
            yield from ((kept, Place(False, not kept)) for kept in (True, False))


@cache
def _pattern(spacing: Spacing) -> re.Pattern[bytes]:
    rules = [rb"(?!)", *[rb"\A "] * spacing.prefix, *[rb" \Z"] * spacing.suffix]
    rules += [b" (?=%s)" % re.escape(bytes([byte])) for byte in spacing.attached]
    rules += [b"(?<=%s) " % b"".join(way) for way in _UNSPACED if spacing.unspaced]
    return re.compile(b"|".join(rules))
