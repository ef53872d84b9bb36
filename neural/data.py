"""The training data: texts packed into rows of tokens, and a part that is held out."""

import hashlib
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fstlm.errors import Error, whole_number
from fstlm.neural.model import IGNORE, Batch
from fstlm.neural.tokenizers import encode_texts, ends, listed_texts, skipped_share

_HELD_OUT_SHARE = 0.05
_HELD_OUT_TOKENS = 8192  # scored at each report
_UNKNOWN_SHARE = 0.01  # a greater share of unknown tokens or skipped characters gets a warning


class Data(ABC):
    """What `train` takes its batches from."""

    digest: str  # a hash of all that decides the batches, so a run resumes only on the same data
    counts: NDArray[np.int64] | None = None  # how often each id is a target, if that is known

    @abstractmethod
    def draw(self, random: np.random.Generator, size: int) -> Batch:
        """Returns `size` rows to train on, which depend on `random` alone."""

    @abstractmethod
    def held_out(self, size: int) -> Iterator[Batch]:
        """Yields the same batches at each call, of `size` rows that training never sees."""


class Corpus(Data):
    """Texts as rows of tokens, for `train`.

    The texts are held in memory and laid end to end, each followed by EOS. A row is BOS and then a
    stretch of them. It is drawn at random from the stretches that begin where a text does, or a
    whole number of rows into a text. Text that spells a special token is treated as ordinary text.

    BOS is the token that the tokenizer puts before a text, or else the one that it declares, or
    else EOS. There is a warning if the tokenizer skips over 1% of the characters, or if over 1% of
    the tokens are its unknown token.

    Args:
        texts: The texts to train on.
        tokenizer: The result of `learn_tokenizer`, or any fast tokenizer from transformers.
        length: The number of tokens in a row.
        held_out: The texts on which the held-out loss is measured. The default is the last
            twentieth of `texts`, which is then not trained on. Only the first 8,192 tokens are
            scored, or one row if that is longer.

    Raises:
        Error: There is too little text, or the tokenizer has no EOS or puts several tokens before a
            text.
    """

    def __init__(
        self,
        texts: Iterable[str],
        tokenizer: Any,
        length: int,
        held_out: Iterable[str] | None = None,
    ) -> None:
        self._length = whole_number("length", length, least=1)
        self._bos, eos = ends(tokenizer)
        if held_out is None:
            texts, held_out = split_texts(texts)
        texts, held_out = listed_texts("texts", texts), listed_texts("held_out", held_out)
        trained, held = (
            [[*ids, eos] for ids in encode_texts(tokenizer, part)] for part in (texts, held_out)
        )
        self._tokens, self._held = np.concatenate(trained), np.concatenate(held)
        self.counts = np.bincount(self._tokens)
        unknown = tokenizer.unk_token_id
        if (
            unknown not in (None, eos)
            and (lost := np.mean(self._tokens == unknown)) > _UNKNOWN_SHARE
        ):
            warnings.warn(
                f"{lost:.0%} of the tokens are {tokenizer.unk_token}, which hides their text and "
                "lowers the loss; use another tokenizer, or learn one",
                stacklevel=2,
            )
        if (skipped := skipped_share(tokenizer, texts)) > _UNKNOWN_SHARE:
            warnings.warn(
                f"the tokenizer leaves out {skipped:.0%} of the characters, for which it has no "
                "token; use another tokenizer, or learn one",
                stacklevel=2,
            )
        edges = np.cumsum([0, *map(len, trained)])
        self._starts = np.concatenate([np.arange(*pair, self._length) for pair in pairwise(edges)])
        parts = ([self._length, self._bos, len(self._tokens)], self._tokens, self._held)
        self.digest = hashlib.sha256(np.concatenate(parts).astype("<i8").tobytes()).hexdigest()

    def draw(self, random: np.random.Generator, size: int) -> Batch:
        places = random.choice(self._starts, size)[:, None] + np.arange(self._length)
        return pad([[self._bos, *row] for row in self._tokens.take(places, mode="wrap").tolist()])

    def held_out(self, size: int) -> Iterator[Batch]:
        tokens = self._held[: max(_HELD_OUT_TOKENS, self._length)].tolist()
        return in_rows(tokens, self._bos, self._length, size)


def split_texts(texts: Iterable[str]) -> tuple[list[str], list[str]]:
    """Splits off the last twentieth. The cut is between texts unless one is very long."""
    trained, held = listed_texts("texts", texts), list[str]()
    wanted = max(round(sum(map(len, trained)) * _HELD_OUT_SHARE), 1)
    while wanted > 0:
        text = trained.pop()
        if not trained or len(text) > 2 * wanted + 1000:
            if len(text) < 2:
                raise Error("there is too little text to train on, and to hold some out")
            cut = max(len(text) - wanted, 1)
            trained.append(text[:cut])
            text, wanted = text[cut:], 0
        held.append(text)
        wanted -= len(text)
    return trained, held[::-1]


def in_rows(tokens: list[int], bos: int, length: int, size: int) -> Iterator[Batch]:
    """Returns batches in which each token is a target once."""
    rows = [[bos, *tokens[first : first + length]] for first in range(0, len(tokens), length)]
    return (pad(rows[first : first + size]) for first in range(0, len(rows), size))


def pad(rows: Sequence[list[int]]) -> Batch:
    """Makes a batch of rows of any lengths. Each id after a row's first is a target."""
    width = max(map(len, rows))
    ids = [row[:-1] + row[:1] * (width - len(row)) for row in rows]
    targets = [row[1:] + [IGNORE] * (width - len(row)) for row in rows]
    return Batch(torch.tensor(ids), torch.tensor(targets))
