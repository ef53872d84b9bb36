"""Passages of five kinds from the public data, in a half for tuning and a half for reporting."""

import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from common import read_paragraphs

SIZE = 350  # bytes
HALVES = {"tuning": "wiki.valid.raw", "untuned": "wiki.test.raw"}


class Passage(NamedTuple):
    kind: str
    text: str


def _starts(paragraphs: list[str]) -> list[str]:
    """Of those that are long enough, cut after a word."""
    long = [text.encode() for text in paragraphs if len(text.encode()) > SIZE]
    return [data[: SIZE + 1].rsplit(b" ", 1)[0].decode() for data in long]


def _spaced(texts: list[str], count: int) -> list[str]:
    return [texts[(2 * index + 1) * len(texts) // (2 * count)] for index in range(count)]


def _richest(texts: list[str], measure, part: int) -> list[str]:
    """The part that measures highest, in its own order."""
    best = set(sorted(texts, key=measure, reverse=True)[: len(texts) // part])
    return [text for text in texts if text in best]


def passages(data: Path, half: str, count: int) -> list[Passage]:
    """So many of each kind. The halves share no Wikipedia article, and no other paragraph."""
    side = list(HALVES).index(half)
    wiki = _starts(read_paragraphs(str(data / "prose" / HALVES[half])))
    novel = read_paragraphs(str(data / "prose" / "pride_and_prejudice.txt"))
    articles = (data / "udhr" / "deu_1996.txt").read_text(encoding="utf-8").splitlines()
    german = " ".join(line.strip() for line in articles if len(line) > 60)
    common = Counter(re.findall(r"\w+", " ".join([*novel, *wiki]).lower()))

    def names(text: str) -> int:
        return sum(common[x.lower()] < 10 for x in re.findall(r"\b[A-Z][^\W\d]{3,}", text))

    def digits(text: str) -> int:
        return len(re.findall(r"\d+", text))

    kinds = {
        "prose": _richest(wiki, lambda text: -names(text) - digits(text), 3),
        "dialogue": [text for text in _starts(novel) if text[0] in '"“'][side::2],
        "names": _richest(wiki, names, 10),
        "numbers": _richest(wiki, digits, 10),
        "German": _starts(re.findall(rf".{{{SIZE + 1},}}?\. ", german))[side::2],
    }
    return [Passage(kind, x) for kind, texts in kinds.items() for x in _spaced(texts, count)]
