"""Turning a user's file into lines of text. Every reader of text files uses this module."""

import codecs
import gzip
import io
import os
import re
import sys
import tempfile
import warnings
import weakref
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import IO, NamedTuple, cast

from fstlm.errors import Error, LimitError, summary
from fstlm.storage import is_stream

MAX_BYTES = 4 << 30  # a human genome fits
_BLOCK = 1 << 16

_MARKS = {  # the first mark of UTF-32 starts with that of UTF-16
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
ZIP = b"PK\x03\x04"
_NOT_TEXT = {
    ZIP: "a zip archive, such as an .xlsx, .ods or .docx file",
    b"\xd0\xcf\x11\xe0": "an .xls or .doc file, or a workbook with a password",
    b"%PDF-": "a PDF",
    b"{\\rtf": "rich text (RTF)",
    b"PAR1\x15": "a Parquet file",
    b"\xfd7zXZ": "compressed with xz",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"BZh91AY": "compressed with bzip2",
}
_UNDECODED = re.compile(r"[^\s,;]{0,20}[\udc80-\udcff][^\s,;]{0,20}")
# Windows-1252 can be UTF-8 by chance, as the end of „Spaß“ is, but seldom in these ways.
_DECODED = re.compile(r"[\xa0-\u017f\u2000-\u20cf]|[^\0-\x7f\udc80-\udcff]{2}")
# Matches another script that was read as Windows-1252, or a byte that is undefined there.
# charset_normalizer has no threshold at which it both reads a list of French or Finnish words and
# refuses a table of Russian ones.
_NOT_WESTERN = re.compile(r"[^\0-\x7f\xa0«»‘’“”„…–—•]{4}|[\udc80-\udcff]")


class _Stamp(NamedTuple):
    size: int
    modified_ns: int


class TextFile:
    """A plain or gzipped file, which can be read many times. "-" is standard input."""

    def __init__(self, path: str) -> None:
        self.path = self.location = path
        self.encoding = "utf-8"
        if path == "-" and sys.stdin is None:
            raise Error("standard input is closed; give a file in place of -")
        with self._reporting():
            if path == "-" or is_stream(path):
                self._copy()
            self._stamp = self._current_stamp()
        self._check_size(self._stamp.size)

    def start(self) -> bytes:
        with self._open() as file:
            return file.read(512)

    def check_unchanged(self) -> None:
        with self._reporting():
            if self._current_stamp() != self._stamp:
                raise Error(f"{self.path!r} changed while it was in use; run this again")

    def settle_encoding(self, encoding: str | None = None, *, table: bool = False) -> None:
        """Chooses the encoding, and refuses a file that is not text in it.

        A byte-order mark decides first, and then `encoding`. The default is UTF-8, or Windows-1252
        with a warning if only that fits. `table` adapts the advice in the messages.
        """
        start = self.start()
        formats = ".xlsx with no password, or as CSV" if table else "UTF-8 text"
        option = ", or name its encoding with --encoding" if table else ""
        for signature, kind in _NOT_TEXT.items():
            if start.startswith(signature):
                raise Error(f"{self.path!r} is not text but {kind}; save it as {formats}")
        if encoding is not None:
            try:
                "".encode(encoding)
                io.TextIOWrapper(io.BytesIO(), encoding)
            except (LookupError, ValueError):
                raise Error(
                    f"there is no encoding {encoding!r:.60}; examples are utf-8, cp1252, "
                    "mac-roman, gb18030 and shift-jis"
                ) from None
        named = next((name for mark, name in _MARKS.items() if start.startswith(mark)), encoding)
        self.encoding = named or "utf-8"
        line, word, decoded = self._first_undecoded()
        if not word:
            return
        data = word.encode("utf-8", "surrogateescape")
        # UTF-8 among other bytes means that two files were joined, which no one encoding reads.
        if named or decoded or any(map(_NOT_WESTERN.search, self._blocks("cp1252"))):
            byte = next(ord(c) - 0xDC00 for c in word if "\udc80" <= c <= "\udcff")
            raise Error(
                f"line {line} of {self.path!r} is not {self.encoding.upper()} (byte 0x{byte:02X})"
                f"{'' if named else ', nor does the file read as Windows-1252'}; save the file as "
                f"UTF-8 text{option}"
            )
        self.encoding = "cp1252"
        warnings.warn(
            f"{self.path!r} is not UTF-8, so it is read as Windows-1252, in which line {line} has "
            f"{data.decode('cp1252')!r}; if that is wrong, save it as UTF-8{option}",
            stacklevel=1,
        )

    def lines(self, limit: int = MAX_BYTES) -> Iterator[str]:
        """Yields the lines, with their line endings unchanged."""
        with self._open() as file, io.TextIOWrapper(file, self.encoding, newline="") as text:
            for number, line in enumerate(iter(partial(text.readline, limit + 1), ""), 1):
                if len(line) > limit:
                    raise LimitError(
                        f"line {number} of {self.path!r} has over {limit:,} characters, which is "
                        "the limit; split it"
                    )
                # Joining files leaves their byte-order marks at the starts of lines.
                yield line.lstrip("\ufeff")

    def _first_undecoded(self) -> tuple[int, str, bool]:
        """Finds the first word that does not decode.

        Returns its line, the word, and whether any other text beyond ASCII does decode.
        """
        line, word, decoded = 1, "", False
        for block in self._blocks(self.encoding):
            if "\0" in block:
                raise Error(
                    f"{self.path!r} holds NUL bytes, so it is not plain text, or is UTF-16 with no "
                    "byte-order mark; save it as UTF-8 text"
                )
            plain = block.isascii()
            decoded = decoded or (not plain and bool(_DECODED.search(block)))
            if not word:
                bad = None if plain else re.search("[\udc80-\udcff]", block)
                line += block.count("\n", 0, bad.start() if bad else None)
                if bad and (found := _UNDECODED.search(block, max(0, bad.start() - 20))):
                    word = found[0]
        return line, word, decoded

    def _blocks(self, encoding: str) -> Iterator[str]:
        with self._open() as file, io.TextIOWrapper(file, encoding, "surrogateescape") as text:
            while block := text.read(_BLOCK):
                self._check_size(file.tell())
                yield block

    @contextmanager
    def _open(self) -> Iterator[IO[bytes]]:
        self.check_unchanged()
        with self._reporting(), open(self.location, "rb") as file:
            zipped = file.peek(2).startswith(b"\x1f\x8b")
            yield cast(IO[bytes], gzip.GzipFile(fileobj=file)) if zipped else file
        self.check_unchanged()

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise Error(f"{self.path!r} is a damaged gzip file ({error}); get it again") from None
        except OSError as error:
            raise Error(f"cannot read {self.path!r}: {error.strerror}") from None
        except UnicodeError as error:
            raise Error(
                f"{self.path!r} is not {self.encoding.upper()} ({summary(error)}); save the file "
                "as UTF-8 text"
            ) from None

    def _copy(self) -> None:
        descriptor, self.location = tempfile.mkstemp(prefix="fstlm-")
        weakref.finalize(self, os.unlink, self.location)
        with (
            open(descriptor, "wb") as copy,
            nullcontext(sys.stdin.buffer) if self.path == "-" else open(self.path, "rb") as source,
        ):
            while block := source.read(_BLOCK):
                copy.write(block)
                self._check_size(copy.tell())

    def _current_stamp(self) -> _Stamp:
        status = os.stat(self.location)
        return _Stamp(status.st_size, status.st_mtime_ns)

    def _check_size(self, size: int) -> None:
        if size > MAX_BYTES:
            raise LimitError(
                f"{self.path!r} holds over {MAX_BYTES:,} bytes, which is the limit; split it"
            )


def open_text(path: str, encoding: str | None = None) -> TextFile:
    file = TextFile(path)
    file.settle_encoding(encoding)
    return file
