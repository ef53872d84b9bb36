"""A transducer from words to named symbols, such as phonemes or morphemes.

The machine's states are made on demand. For each character of a word it guesses one more symbol,
and a wrong guess fails by the word's end. So after a few letters a search can drop every word that
cannot write its target, although no output is certain until the word has ended.
"""

import warnings
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, lru_cache
from itertools import chain, zip_longest
from typing import NamedTuple, TypeAlias

from fstlm.automata.bundles import Bundle, Labels, label_set
from fstlm.automata.core import Core, spellings_of
from fstlm.automata.lazy import LazyMachine
from fstlm.automata.machine import Arc
from fstlm.automata.paths import run
from fstlm.automata.tables import WORD, character_kinds
from fstlm.automata.transducer import Transducer, transducer_of
from fstlm.errors import Error
from fstlm.strings import Label, String

_MAX_STATES = 20_000  # for operations on the whole machine
_BOUNDARY = " "
_APOSTROPHE, _CURLY = "'", "\N{RIGHT SINGLE QUOTATION MARK}"
_LAST = "\0"  # in an entry's code, it follows the word's last character


def lexicon(entries: Mapping[str, Sequence[str]], *, unknown: str = "<unk>") -> Transducer:
    """Writes each word's phonemes or other named symbols, and then the symbol `" "`.

    - A word is a run of letters, marks and digits of any script, with any apostrophes that stand
      between two of them. Case is ignored, and `'` and `’` are the same.
    - Everything else only separates words, and writes nothing. So `x-ray` is two words, and an
      entry for it is left out, with a warning.
    - A word has one entry, so `read` is always pronounced in the same way.
    - `é` as one character and as two make different words. Put `strip_accents()` first, or give
      entries and texts the same Unicode form.

    Under a neural model, **the surprisal of an unknown word and of the few words after it can be
    wrong by several bits**. Thousands of words may stand for `unknown`, and the search follows only
    some. So give every word of your stimuli an entry, and spell out numerals.

    Args:
        entries: Each word's symbols, as a list or tuple of names, or as one str with spaces between
            them.
        unknown: The one symbol for a word that has no entry. Its probability is that of all such
            words together.
    """
    if not isinstance(entries, Mapping):
        raise Error(
            "lexicon takes a dict such as {'knew': ('N', 'UW')}, not the "
            f"{type(entries).__name__} {entries!r:.60}"
        )
    if not isinstance(unknown, str) or not unknown.strip():
        raise Error(f"unknown={unknown!r:.60} must be the name of a symbol, such as '<unk>'")
    core = Core(_Lexicon(_words(entries), unknown), "byte", "token", spellings_of(None, "byte"))
    core.proven = True
    core.max_states, core.way_out = _MAX_STATES, ", by giving lexicon fewer entries"
    return transducer_of(core)


def is_word(text: str) -> bool:
    """Whether a lexicon reads the text as one word, with nothing around it."""
    return all(
        part.isalnum() if part.isascii() else all(map(_is_in_words, part))
        for part in fold(text).split(_APOSTROPHE)
    )


@cache
def _is_in_words(character: str) -> bool:
    """Tells whether a character can be part of a word.

    It asks the machine's own table, whose version of Unicode may not be Python's.
    """
    path = run(character_kinds(), character.encode(errors="surrogatepass"))
    return path is not None and path.output == [WORD]


def fold(word: str) -> str:
    """Returns the one form of all the spellings that a lexicon treats as the same word."""
    return word.lower() if word.isascii() else "".join(map(_fold, word))


def _fold(character: str) -> str:
    if character == _CURLY:
        return _APOSTROPHE
    # The Kelvin sign stays apart from k, so that no token with half a character can start 'knew'.
    forms = character.casefold(), character.lower(), character
    return next(x for x in forms if len(x) == 1 and x.isascii() == character.isascii())


@cache
def _variants() -> dict[str, list[str]]:
    found = {_APOSTROPHE: [_CURLY]}
    for character in map(chr, range(0x20000)):  # no later plane has case
        if character.casefold() != character and _is_in_words(character):
            found.setdefault(_fold(character), []).append(character)
    return found


@cache
def _spellings(folded: str) -> set[bytes]:
    return {character.encode() for character in (folded, *_variants().get(folded, ()))}


def _words(entries: Mapping[str, Sequence[str]]) -> dict[str, tuple[str, ...]]:
    words: dict[str, tuple[str, ...]] = {}
    unused = []
    for key, value in entries.items():
        if not isinstance(key, str):
            raise Error(f"the word {key!r:.60} must be a str, not {type(key).__name__}")
        symbols = _symbols(key, value)
        if not is_word(key):
            unused.append(key)
        elif words.setdefault(fold(key), symbols) != symbols:
            other = next(other for other in entries if fold(other) == fold(key))
            raise Error(
                f"{other!r:.60} and {key!r:.60} have different symbols, but a lexicon ignores case "
                "and the kind of apostrophe; keep one of the two"
            )
    if unused:
        warnings.warn(
            f"the lexicon leaves out {len(unused):,} of its entries, such as {unused[0]!r:.60}, "
            "which are not single words; spaces, hyphens and other punctuation separate words, so "
            "give each part its own entry",
            stacklevel=3,
        )
    return words


def _symbols(word: str, value: object) -> tuple[str, ...]:
    symbols = value.split() if isinstance(value, str) else value
    names = tuple(symbols) if isinstance(symbols, tuple | list) else ()
    if names and all(isinstance(name, str) and name for name in names):
        return names
    raise Error(
        f"the entry for {word!r:.60} must be one or more names of symbols, such as ('N', 'UW'), "
        f"not {value!r:.60}; of several pronunciations, choose one"
    )


class _Known(NamedTuple):
    """A state inside a listed word."""

    code: str  # the characters that were read, each followed by the symbol that was written


class _Unknown(NamedTuple):
    """A state inside an unlisted word, where the next character continues some listed word."""

    prefix: str
    is_unknown: bool = True  # so that it equals no other kind of state


class _Rest(NamedTuple):
    """A state inside one particular character, whose remaining bytes are `data`."""

    data: bytes
    then: "_State"


class _Place(NamedTuple):
    """What may come next at a state outside the tries. Many words share one."""

    may_end: bool  # the word or the text may end here
    banned: str | None  # the characters that the word may not go on with; None for all
    after_apostrophe: "_Place | None" = None  # None if an apostrophe joins nothing here
    is_gap: bool = False  # no word has begun


class _Outside(NamedTuple):
    place: _Place
    in_kinds: int
    avoided: frozenset[bytes] = frozenset()  # forbidden endings of the character that has begun


_State: TypeAlias = _Known | _Unknown | _Rest | _Outside

_ENDED = _Place(True, None, _Place(True, None))
_UNLISTED = _Place(True, "", _Place(True, ""))


class _Lexicon(LazyMachine):
    """The machine.

    Its two tries are sorted lists with a prefix for a node, so they build quickly.
    """

    is_finite = holds_words = True

    def __init__(self, words: dict[str, tuple[str, ...]], unknown: str) -> None:
        names = dict.fromkeys([_BOUNDARY, *chain.from_iterable(words.values())])
        numbers = {name: chr(number) for number, name in enumerate(names, 2)}
        self._outputs: dict[str, String] = {x: (name,) for name, x in numbers.items()} | {"\1": ()}
        self._unknown: String = (unknown, _BOUNDARY)
        self._words = sorted(words)
        self._codes = sorted(
            _code(word, "".join([numbers[name] for name in (*symbols, _BOUNDARY)]))
            for word, symbols in words.items()
        )
        self._between = character_kinds().starts[0][1]  # its state between two characters
        self._gap = _Place(True, _next(self._words, ""), is_gap=True)
        self.starts = (((), _Outside(self._gap, self._between), 0),)

    def output_labels(self) -> set[Label]:
        return set(chain(self._unknown, *self._outputs.values()))

    def is_final(self, state: _State) -> bool:
        if not isinstance(state, _Outside):
            return False
        return state.place.may_end and character_kinds().is_final(state.in_kinds)

    def successors(self, state: _State, label: Label) -> list[Arc]:
        if isinstance(state, _Outside):
            return list(self._outside(state, label))
        return [(out, to, 0) for labels, out, to, _ in _bundles(self, state) if label in labels]

    def bundles_from(self, state: _State) -> list[Bundle] | None:
        return None if isinstance(state, _Outside) else self.inside(state)

    def inside(self, state: _Known | _Unknown | _Rest) -> list[Bundle]:
        if isinstance(state, _Rest):
            return [(label_set(state.data[0]), (), _rest(state.data[1:], state.then), 0)]
        is_known = isinstance(state, _Known)
        strings, read = (self._codes, self._known) if is_known else (self._words, self._not_known)
        return [
            (labels, output, _rest(data, to), 0)
            for character in _next(strings, state[0])
            for output, to, _ in read(state[0] + character)
            for labels, data in _first_bytes(character)
        ]

    def _known(self, code: str, /) -> list[Arc]:
        """Returns an arc for each guess of the symbol that goes with the last character."""
        arcs: list[Arc] = []
        for symbol in _next(self._codes, code):
            if symbol == _LAST:
                rest = self._codes[bisect_left(self._codes, code)][len(code) + 1 :]
                output = tuple([self._outputs[x][0] for x in rest])
                arcs.append((output, _Outside(_ENDED, self._between), 0))
            else:
                arcs.append((self._outputs[symbol], _Known(code + symbol), 0))
        return arcs

    def _not_known(self, prefix: str, /) -> list[Arc]:
        """Returns arcs for two guesses: the next character stays in the word trie, or leaves it."""
        words, following = self._words, _next(self._words, prefix)
        output = self._unknown if len(prefix) == 1 else ()
        arcs: list[Arc] = [(output, _Unknown(prefix), 0)] if following else []
        if not prefix.endswith(_APOSTROPHE):  # the place before it has dealt with that
            may_end = words[bisect_left(words, prefix)] != prefix
            joined = _next(words, prefix + _APOSTROPHE) if _APOSTROPHE in following else ""
            place = _Place(may_end, following.replace(_APOSTROPHE, ""), _Place(may_end, joined))
            arcs.append((output, _Outside(place, self._between), 0))
        return arcs

    def _outside(self, state: _Outside, byte: Label) -> Iterator[Arc]:
        place = state.place
        for kind, in_kinds, _ in character_kinds().successors(state.in_kinds, byte):
            output: String = ()
            if not kind:  # inside a character
                to, avoided = place, state.avoided
            elif kind == (WORD,):
                if place.is_gap:
                    output = self._unknown
                    yield from self.successors(_Known(""), byte)
                    yield from self.successors(_Unknown(""), byte)
                if place.banned is None:
                    continue
                to, avoided = _UNLISTED, _all_spellings(place.banned)
            else:
                to, avoided = self._gap, frozenset()
                if place.after_apostrophe:
                    avoided = _all_spellings(_APOSTROPHE)
                    after = _Outside(place.after_apostrophe, self._between)
                    yield from (((), _rest(x[1:], after), 0) for x in avoided if x[0] == byte)
                if not place.may_end:
                    continue
            avoided = frozenset([data[1:] for data in avoided if data[0] == byte])
            if b"" not in avoided:
                yield output, _Outside(to, in_kinds, avoided), 0


def _code(word: str, symbols: str) -> str:
    """Interleaves a word's characters and symbols. The symbols left over follow `_LAST`."""
    paired = len(word) - 1
    pairs = zip_longest(word[:paired], symbols[:paired], fillvalue="\1")
    return "".join(chain(*pairs)) + word[paired] + _LAST + symbols[paired:]


def _next(strings: list[str], prefix: str) -> str:
    """The characters that follow a prefix, in a sorted list."""
    found, length = "", len(prefix)
    index = bisect_left(strings, prefix + "\0")
    while index < len(strings) and strings[index].startswith(prefix):
        found += strings[index][length]
        index = bisect_left(strings, prefix + chr(ord(found[-1]) + 1), index + 1)
    return found


# Applying the machine, or one that it is composed with, asks for a label at a time.
_bundles = lru_cache(maxsize=4096)(_Lexicon.inside)


@cache
def _all_spellings(characters: str) -> frozenset[bytes]:
    return frozenset().union(*map(_spellings, characters))


@cache
def _first_bytes(character: str) -> list[tuple[Labels, bytes]]:
    """Lists a character's spellings, as pairs of possible first bytes and the bytes after them."""
    firsts: dict[bytes, list[int]] = {}
    for data in sorted(_spellings(character)):
        firsts.setdefault(data[1:], []).append(data[0])
    return [(label_set(*labels), rest) for rest, labels in firsts.items()]


def _rest(data: bytes, then: _State) -> _State:
    return _Rest(data, then) if data else then
