"""Reading a text file, and one with a text on each line."""

import codecs
import gzip
import re
import sys
import warnings
import zlib
from pathlib import Path

from fstlm.errors import Error

_LINE_END = re.compile(r"\r\n|\r|\n")
_ODD_SPACE = re.compile(r"\S{0,20}([^\S \t\v\f])\S{0,20}")


def read_lines(path: str) -> list[str]:
    """Every line of a plain or gzipped file, stripped of whitespace. "-" is standard input."""
    try:
        data = sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
    except OSError as error:
        raise Error(f"cannot read {path!r}: {error.strerror}") from None
    if data.startswith(b"\x1f\x8b"):
        try:
            data = gzip.decompress(data)
        except (OSError, EOFError, zlib.error) as error:
            raise Error(f"{path!r} is a damaged gzip file ({error}); get it again") from None
    utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        content = data.decode("utf-16" if utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = len(_LINE_END.findall(error.object[: error.start].decode(error.encoding))) + 1
        raise Error(
            f"line {line} of {path!r} is not {error.encoding.upper()} (byte "
            f"0x{error.object[error.start]:02X}); save the file as UTF-8 text"
        ) from None
    if "\0" in content:
        raise Error(f"{path!r} holds NUL bytes, so it is not plain text; save it as UTF-8 text")
    # Joining files leaves their byte-order marks at the starts of lines.
    lines = [line.lstrip("\ufeff").strip() for line in _LINE_END.split(content)]
    if not any(lines):
        raise Error(f"{path!r} has no text")
    return lines


def read_texts(path: str) -> list[str]:
    """The lines that are not blank, with a warning if words may be joined by an odd space."""
    texts = list(filter(None, read_lines(path)))
    odd = next(filter(None, map(_ODD_SPACE.search, texts)), None)
    if odd:
        warnings.warn(
            f"{path!r} has U+{ord(odd[1]):04X} in {odd[0]!r}; only ASCII whitespace separates "
            "words, so replace it if those are two",
            stacklevel=1,
        )
    return texts
