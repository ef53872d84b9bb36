"""What fstlm knows of a tokenizer, whichever library runs it.

Everything rests on one invariant: the tokenizer's own ids for a text spell that text. It is checked
on samples at loading, and `reading` shows where it fails for any other text.
"""

import re
import warnings
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import islice, pairwise
from typing import Any

from fstlm.errors import Error
from fstlm.sources.spacing import UNSPACED, Spacing
from fstlm.sources.vocabulary import Vocabulary
from fstlm.strings import Unit, decode, encode

# Valid text in pieces that end before a space, since the tokenizer's memory grows with its input.
_PIECE = re.compile(r"[^\udc80-\udcff]{1,8192}[^\udc80-\udcff ]{0,1024}|[\udc80-\udcff]+")
_WHOLE_WORDS = re.compile(r"[^\udc80-\udcff]{1,8192}[^\udc80-\udcff ]*|[\udc80-\udcff]+")
_WORD = re.compile(r" *[^ ]+| +")
UNKNOWN = "\ufffd".encode()  # what the unknown token reads as
BYTE_TOKEN = re.compile(r"<0x([0-9A-Fa-f]{2})>")
_SAMPLES = 64  # of ordinary tokens, and as many of added ones


class Tokenizer(ABC):
    """A tokenizer, with the bytes that each of its tokens spells.

    A subclass sets the attributes from `name` to `unknown`, and then calls `_read`.

    Attributes:
        name: The model's name, for messages.
        rows: How many ids the model has.
        names: The name of each id.
        special: The ids that spell nothing.
        unknown: The special ids that stand for any text.
        opening: The ids that start a text: BOS, and whatever else the tokenizer puts first.
        eos: The ids that end a text.
        eos_as_bos: Whether the tokenizer has no BOS, so that `opening` is an EOS.
        ids: The model's id for each token of `vocabulary`.
        adds_spaces: Whether some added token spells a space that a text need not have.
        word: A word that it has a token for, to use in samples. It is empty if there is none.
    """

    name: str
    rows: int
    names: Mapping[int, str]
    special: set[int]
    unknown: set[int]
    opening: list[int]
    eos: list[int]
    eos_as_bos: bool

    @abstractmethod
    def encode(self, text: str, *, framed: bool = False, markup: bool = False) -> list[int]:
        """Returns the tokenizer's own ids for a text, after its normaliser.

        Args:
            framed: Whether to add the special tokens that it puts around a text.
            markup: Whether the name of a special token means that token, and is not text.
        """

    @abstractmethod
    def decode(self, ids: list[int]) -> str:
        """Decodes ids with the tokenizer's own decoder."""

    @property
    @abstractmethod
    def chat_template(self) -> str | None: ...

    @abstractmethod
    def render(self, messages: list[Any], *, unfinished: bool) -> str:
        """Applies the chat template. It continues the last message, or else starts a reply."""

    def normalize(self, text: str) -> str:
        return text

    @property
    def bos(self) -> int:
        return self.opening[0]

    # Loading

    def _read(self, spellings: dict[int, bytes], added: Collection[int], unit: Unit) -> None:
        """Builds the vocabulary and its spacing from what each ordinary id writes inside a text."""
        # Of tokens with one spelling the first is drafted, and `A` is far likelier than `<0x41>`.
        order = sorted(spellings, key=lambda i: (bool(BYTE_TOKEN.fullmatch(self.names[i])), i))
        spellings = {i: spellings[i] for i in order}
        self._spellings, self.adds_spaces = spellings, False
        found = (word for x in spellings.values() if (word := decode(x).strip()).isalnum())
        words = sorted(islice(found, 200), key=lambda word: bool(UNSPACED.match(encode(word))))
        spelled = ((word, self.spell(self._attempt(word))) for word in words)
        whole = (pair for pair in spelled if pair[1].strip() and UNKNOWN not in pair[1])
        self.word, spelling = next(whole, ("", b""))
        self.spacing = Spacing(spelling.startswith(b" "), spelling.endswith(b" "))
        for i in added:
            self._space_added_token(i)
        if self.spacing.suffix:
            marks = "".join(mark for mark in ".,?!;:)" if self._attaches(mark))
            self.spacing = self.spacing._replace(attached=marks.encode())
        elif self.spacing.prefix and self._ignores_spaces_in_chinese():
            self.spacing = self.spacing._replace(unspaced=True)
            for i, data in spellings.items():
                spellings[i] = data[1:] if data[:1] == b" " and UNSPACED.match(data, 1) else data
        ids = list(spellings)
        self.vocabulary = Vocabulary([self.names[i] for i in ids], [*spellings.values()], unit)
        self.ids = [ids[index] for index in self.vocabulary.order]
        self._tokens = {i: token for token, i in enumerate(self.ids)}
        self._check(added)

    def _space_added_token(self, added: int) -> None:
        """Finds which spaces an added token includes, as it is matched before words are split."""
        content = self._spellings[added].strip()
        text = f"{self.word} {decode(content)} {self.word}"
        if content and (ids := self._attempt(text)).count(added) == 1:
            left, right = (self.spell(x) for x in _around(ids, added))
            whole = b" " * self.spacing.prefix + encode(text) + b" " * self.spacing.suffix
            middle = whole[len(left) : len(whole) - len(right)]
            if left + middle + right == whole and middle.strip() == content:
                self._spellings[added] = middle
                self.adds_spaces |= middle != content

    def _attaches(self, mark: str) -> bool:
        """Whether decoding removes the space between a word and this punctuation."""
        text = self.word + mark
        ids = self._attempt(text)
        return self.spell(ids) == encode(f"{self.word} {mark} ") and self._decoded(ids) == text

    def _ignores_spaces_in_chinese(self) -> bool:
        """Whether it splits Chinese into words itself, as BERT's does, and so records no space."""
        firsts = (x[1:] for x in self._spellings.values() if x[:1] == b" " and UNSPACED.match(x, 1))
        words = sorted(map(decode, firsts), key=lambda word: (word < "\u4e00", len(word)))[:8]
        return any(
            self.spell(self._attempt(a + b)) == encode(f" {a} {b}") for a, b in pairwise(words * 2)
        )

    def _check(self, added: Collection[int]) -> None:
        """Checks that our spelling of a sample's ids is right wherever the tokenizer's own is."""
        spaceless = self.spacing.unspaced or not any(b" " in x for x in self._spellings.values())
        for text in self._samples(added):
            ids = self._attempt(text)
            ours, theirs = decode(self.spacing.text(self.spell(ids))), self._decoded(ids)
            if ours in (text, theirs) or self.special & {*ids} or theirs.split() != text.split():
                continue
            if spaceless and "".join(ours.split()) == "".join(text.split()):
                continue  # the spaces that it decodes between Chinese or k-mers are in no text
            problem = (
                f"the tokenizer of {self.name!r} gives {text!r:.60} the tokens "
                f"{[self.names.get(i) for i in ids]!r:.100}, which fstlm reads as {ours!r:.60}"
            )
            if text == f"{self.word} {self.word}":
                raise Error(f"{problem}; give the tokens' spellings to fstlm.from_logprobs")
            warnings.warn(
                f"{problem}; a text like that will get a warning of its own",
                RuntimeWarning,
                stacklevel=1,
            )
            return

    def _samples(self, added: Collection[int]) -> Iterator[str]:
        word = self.word
        yield from (f"{word} {word}", f"{word}\n{word}", f"{word}-{word}, {word}.")
        for ids in (list(self._spellings), list(added)):
            for i in ids[:: max(len(ids) // _SAMPLES, 1)]:
                if (token := decode(self._spellings[i]).strip()).isprintable() and token:
                    yield f"{word} {token} {word}"

    def _decoded(self, ids: list[int]) -> str:
        try:
            return self.decode(ids)
        except Exception:  # a tokenizer that was written only to encode may raise anything
            return ""

    # Texts

    def skips(self, character: str) -> bool:
        """Whether it has no token for a character, and silently drops it."""
        if not self.normalize(character).strip() or self._attempt(character):
            return False
        return not any(encode(character) in data for data in self.vocabulary.data)

    def reading(self, data: bytes) -> bytes:
        """What the tokenizer's own tokens for a text spell. It has none for invalid UTF-8."""
        spacing = self.spacing
        pieces = _PIECE.findall(decode(b" " * spacing.prefix + data))
        if any(map(_is_invalid, pieces)) or (spacing.is_plain and all(map(self._exactly, pieces))):
            return data
        return spacing.text(
            b"".join(self.spell(self._attempt(x)) for x in self._cut_at_spaces(data))
        )

    def own_tokens(self, data: bytes) -> list[int]:
        """Returns the tokens that the tokenizer gives, whatever they spell."""
        return [token for piece in self._cut_at_spaces(data) for token in self._own(piece)]

    def _cut_at_spaces(self, data: bytes) -> Iterator[str]:
        for number, piece in enumerate(_WHOLE_WORDS.findall(decode(data))):
            if given := piece.removeprefix(" ") if number and self.spacing.prefix else piece:
                yield given

    def tokenize(self, data: bytes) -> list[int]:
        """Returns tokens that spell exactly these bytes, the tokenizer's own where possible."""
        if not self.spacing.is_plain:
            spelled = self.vocabulary.spell(own := self.own_tokens(data))
            if data in (spelled, self.spacing._replace(prefix=False).text(spelled)):
                return own
        if self.spacing.suffix:
            ways = (self.vocabulary.segment(data + end) for end in (b" ", b""))
            return max(ways, key=lambda tokens: len(self.vocabulary.spell(tokens)))
        tokens: list[int] = []
        for piece in _PIECE.findall(decode(data)):
            found = self._exactly(piece)
            if found is None:
                words = _WORD.findall(piece)
                parts = (self._exactly(w) or self.vocabulary.segment(encode(w)) for w in words)
                found = [token for part in parts for token in part]
            tokens += found
        # A token may have to cross the cuts made here, or the text may have no spelling.
        return tokens if self.vocabulary.spell(tokens) == data else self.vocabulary.segment(data)

    def _exactly(self, text: str) -> list[int] | None:
        # Given a space, some tokenizers add their dummy prefix and some take the space for it.
        for given in (text[1:], text) if self.spacing.prefix and text[0] == " " else (text,):
            tokens = self._own(given)
            if self.vocabulary.spell(tokens) == encode(text):
                return tokens
        return None

    def _attempt(self, text: str) -> list[int]:
        try:
            return self.encode(text)
        except Exception:  # one with no unknown token may raise anything at an unknown character
            return []

    def _own(self, text: str) -> list[int]:
        return [self._tokens[i] for i in self._attempt(text) if i in self._tokens]

    def spell(self, ids: Sequence[int]) -> bytes:
        """Returns the bytes that some of the model's ids write."""
        return b"".join([self._spellings.get(i, UNKNOWN) for i in ids])


def _around(ids: list[int], middle: int) -> tuple[list[int], list[int]]:
    at = ids.index(middle)
    return ids[:at], ids[at + 1 :]


def _is_invalid(piece: str) -> bool:
    return "\udc80" <= piece[0] <= "\udcff"
