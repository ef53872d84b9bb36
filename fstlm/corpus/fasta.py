"""Reading sequences from a FASTA file."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from fstlm.corpus.texts import read_lines
from fstlm.errors import Error

_FOREIGN = re.compile(r"[^A-Za-z*.-]")
_SEQUENCE = re.compile(r"[A-Za-z*-]{20,}")
_COMMENT = ";"


class Record(NamedTuple):
    number: int  # from 0
    id: str  # the header's first word, which may be empty or repeated
    sequence: str  # upper case, and never empty

    def describe(self, path: str) -> str:
        return f"record {self.number + 1}{f' ({self.id})' if self.id else ''} of {path!r}"


def is_fasta(lines: Sequence[str]) -> bool:
    """Whether a header comes before anything but comments."""
    return next(_without_comments(lines), "").startswith(">")


def resembles_fasta(lines: Sequence[str]) -> bool:
    """Whether a header comes anywhere, with a line that is one long word after it."""
    return any(a.startswith(">") and _SEQUENCE.fullmatch(b) for a, b in pairwise(lines))


def read_fasta(path: str) -> list[Record]:
    return parse_fasta(read_lines(path), path)


def parse_fasta(lines: Sequence[str], path: str) -> list[Record]:
    """Parses records whose sequences hold only letters, stops (*) and gaps (- and .)."""
    from Bio.SeqIO.FastaIO import SimpleFastaParser

    if not is_fasta(lines):  # Biopython would skip all before the first header
        raise Error(
            f"{path!r} is not FASTA: it starts with {next(filter(None, lines))[:30]!r}; put a "
            "header line such as >name before each sequence"
        )
    records: list[Record] = []
    for title, typed in SimpleFastaParser(_without_comments(lines)):  # type: ignore[no-untyped-call]
        sequence = "".join(typed.split())
        record = Record(len(records), "".join(title.split()[:1]), sequence.upper())
        if not sequence:
            raise Error(f"{record.describe(path)} has no sequence; remove its header")
        if foreign := _FOREIGN.search(sequence):
            remedy = "start each header on a new line" if foreign[0] == ">" else "remove it"
            raise Error(
                f"{record.describe(path)} has {foreign[0]!r} at position {foreign.end()}, which is "
                f"no base or residue; {remedy}"
            )
        records.append(record)
    return records


def _without_comments(lines: Sequence[str]) -> Iterator[str]:
    return (line for line in lines if line and not line.startswith(_COMMENT))
