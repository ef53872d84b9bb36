"""Where `<num>` goes in a text: the transducers that insert and remove it."""

from functools import cache

from fstlm.automata.transducer import Transducer

MARKER = "<num>"

_BYTES = MARKER.encode()
_SIGNS = b"+-"
# Within a number: the state that a digit leads to, and those that other bytes do.
_DIGIT = {
    "integer": "integer",
    "point": "decimals",
    "decimals": "decimals",
    "e": "last part",
    "before last part": "last part",
    "last part": "last part",
}
_OTHER = {
    ("integer", b"."): "point",
    ("integer", b"/"): "before last part",
    **{(state, e): "e" for state in ("integer", "decimals") for e in (b"e", b"E")},
    **{("e", sign): "before last part" for sign in (b"+", b"-")},
}


@cache
def insert_markers() -> Transducer:
    """Returns a transducer that writes `<num>` before each number, as in the published form.

    A number is an optional sign and ASCII digits, alone or as in `22/7`, `0.5` or `6.02e-23`. After
    an ASCII letter, a digit, `)` or `]`, a `+` or `-` is not a sign. A comma ends a number.
    """

    def step(state: tuple[str, bytes], byte: bytes) -> tuple[bytes, tuple[str, bytes]]:
        place, sign = state  # a sign waits for the next byte
        if byte.isdigit():
            if place in _DIGIT:
                return byte, (_DIGIT[place], b"")
            return _BYTES + sign + byte, ("integer", b"")
        if (place, byte) in _OTHER:
            return byte, (_OTHER[place, byte], b"")
        if byte in _SIGNS and place in ("gap", "point", "before last part"):
            return sign, ("gap", byte)
        return sign + byte, ("word" if byte.isalpha() or byte in b")]" else "gap", b"")

    return Transducer.from_step(step, ("gap", b""), lambda state: state[1])


@cache
def remove_markers() -> Transducer:
    """Returns a transducer that deletes every `<num>`, including any that was in the raw text."""

    def step(held: bytes, byte: bytes) -> tuple[bytes, bytes]:
        if held + byte == _BYTES:
            return b"", b""
        if _BYTES.startswith(held + byte):
            return b"", held + byte
        return (held, byte) if _BYTES.startswith(byte) else (held + byte, b"")

    return Transducer.from_step(step, b"", lambda held: held)
