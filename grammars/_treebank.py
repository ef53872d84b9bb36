"""Penn Treebank tokenization.

The conventions are Robert MacIntyre's, as NLTK's `TreebankWordTokenizer` applies them. The grammar
is a cascade: each rule puts spaces into the text, and the last step makes every gap one space.
The rules read bytes, so invalid UTF-8 is just text that belongs to no class.
"""

import sys
from collections.abc import Callable, Iterator
from functools import cache, reduce
from itertools import chain
from typing import Any

from fstlm.automata.transducer import Transducer, core_of
from fstlm.errors import Error
from fstlm.grammars._tables import load

_CLOSERS = ")]}>\"'"
_MAX_CLOSERS = 4  # a full stop's fate is known only after its closers; a limit bounds the delay

_CONTRACTIONS = ("can not", "d 'ye", "gim me", "gon na", "got ta", "lem me", "more 'n")
_ABBREVIATIONS = "capt cf col dr etc jr lt messrs mr mrs ms mt prof rev sgt sr st vs"
_OTHER_CASES = {"i": "İı", "s": "ſ"}

# Word characters are told from others only in these blocks: alphabets up to N'Ko, punctuation and
# symbols. The exact class has six times the states, and the grammar holds three copies of it.
_EXACT = (range(1, 0x800), range(0x2000, 0x2C00), range(0x3000, 0x3040), range(0xFE00, 0x10000))
_EMOJI = range(0x1F000, 0x20000)


def treebank(*, every_sentence: bool = False) -> Transducer:
    """Splits off punctuation, quotes and clitics, and writes each unit followed by one space.

    The units are those of NLTK's `TreebankWordTokenizer`. So only the text's last full stop is a
    unit, and its surprisal is mostly that of the text ending there. Units are the characters
    typed, except that a double quote becomes `` or '', and '' that opens a quotation becomes ``.

    Args:
        every_sentence: Also split off each full stop that whitespace follows, perhaps after closing
            quotes and brackets, unless it ends an ellipsis, an initial or a word such as `Mr.`
    """
    if not isinstance(every_sentence, bool):
        raise Error(f"every_sentence={every_sentence!r:.60} must be True or False")
    return _transducer(every_sentence)


@cache  # apart from the check, since a cache takes 1 for True and raises on a list
def _transducer(every_sentence: bool) -> Transducer:
    f = load("treebank_every_sentence" if every_sentence else "treebank")
    core_of(f).splits_words = True
    return f


def source(*, every_sentence: bool = False) -> Any:
    rules = [
        *_opening_quotes(),
        *([_sentence_stops()] if every_sentence else []),
        *_punctuation(),
        _last_stop(),
        *_brackets_and_closing_quotes(),
        *_clitics(),
        *_contractions(),
        _single_spaces(),
    ]
    return reduce(lambda done, rule: (done @ rule).optimize(), rules)


# The rules, in order. Where one asks for a space, no other whitespace will do.


def _opening_quotes() -> Iterator[Any]:
    import pynini

    yield _rewrite(pynini.cross('"', "``"), left="[BOS]")
    yield _rewrite(_apart("``"))
    yield _rewrite(_apart(pynini.cross(_any('"', "''"), "``")), left=_any(*" ([{<"))


def _punctuation() -> Iterator[Any]:
    # In a run of commas and colons, NLTK sets apart only the first of each two.
    mark = _any(*",:")
    pairs = "[BOS]" + _not_ending_in(mark) + (mark + mark).star
    yield _rewrite(_apart(mark), left=pairs, right=_not_starting_with(_class(str.isdecimal)))
    yield _rewrite(_apart(_any("...", *";@#$%&?!")))


def _last_stop() -> Any:
    # Here alone NLTK takes whitespace from Unicode, which leaves out ASCII's separator controls.
    trailing = _class(str.isspace) - _any(*"\x1c\x1d\x1e\x1f")
    stop = "." + _any(*_CLOSERS).closure(0, _MAX_CLOSERS)
    return _rewrite(_apart(stop), left=_byte_but("."), right=trailing.star + "[EOS]")


def _sentence_stops() -> Any:
    """It never looks at the next word, so it works after lowercasing, and settles at the space."""
    from pynini.lib import byte

    anything = byte.BYTE.star
    word_start = _not_ending_in(_word_character() + _any("", "'", "’"))
    initials = "abcdefghjklmnopqrstuvwxyz"  # I is the pronoun, unless it follows a stop: F.B.I.
    abbreviation = word_start + _any_case(*initials, *_ABBREVIATIONS.split())
    kept = (abbreviation | anything + _any(".", ".I", ".i")).optimize()
    closers = _any(*_CLOSERS, *"”’»").closure(0, _MAX_CLOSERS)
    gap = _class(str.isspace) | "[EOS]"
    return _rewrite(_apart("."), left="[BOS]" + (anything - kept), right=closers + gap)


def _brackets_and_closing_quotes() -> Iterator[Any]:
    import pynini

    yield _rewrite(_space(), left=_byte_but("'"), right="' ")
    yield _rewrite(_apart(_any("--", "''", *"()[]{}<>") | pynini.cross('"', "''")))


def _clitics() -> Iterator[Any]:
    host, end = _byte_but("'", " "), _any(" ") | "[EOS]"
    for clitics in (("'s", "'m", "'d", "'"), ("'ll", "'re", "'ve", "n't")):
        yield _rewrite(_space(), left=host, right=_any(*clitics, *map(str.upper, clitics)) + end)


def _contractions() -> Iterator[Any]:
    import pynini

    def split(contraction: str) -> Any:
        first, second = contraction.split()
        return _apart(_any_case(first) + _space() + _any_case(second))

    start = "[BOS]" + _not_ending_in(_word_character())
    end = _not_starting_with(_word_character())
    yield _rewrite(pynini.union(*map(split, _CONTRACTIONS)), left=start, right=end)
    yield _rewrite(split("wan na"), left=start, right=_class(str.isspace) | "[EOS]")
    for contraction in ("'t is", "'t was"):
        yield _rewrite(split(contraction), left=_any(" ") | "[BOS]", right=end)


def _single_spaces() -> Any:
    from pynini.lib import byte, pynutil

    space, anything = _class(str.isspace), byte.BYTE.star
    unit = (byte.BYTE.plus - (anything + space + anything).optimize()) + _space()
    gap = pynutil.delete(space)
    return (gap.star + (unit + gap.plus).star + unit.ques).optimize()


# What the rules are made of.


def _rewrite(change: Any, left: Any = "", right: Any = "") -> Any:
    """Contexts are those of the rule's input, and of two matches that overlap the first wins."""
    import pynini
    from pynini.lib import byte

    return pynini.cdrewrite(change, left, right, byte.BYTE.star, direction="sim").optimize()


def _space() -> Any:
    from pynini.lib import pynutil

    return pynutil.insert(" ")


def _apart(unit: Any) -> Any:
    return _space() + unit + _space()


def _any(*strings: str) -> Any:
    import pynini

    return pynini.string_map(map(pynini.escape, strings)).optimize()


def _any_case(*words: str) -> Any:
    import pynini

    def spell(word: str) -> Any:
        return reduce(pynini.concat, (_any(c, c.upper(), *_OTHER_CASES.get(c, "")) for c in word))

    return pynini.union(*map(spell, words)).optimize()


def _byte_but(*characters: str) -> Any:
    from pynini.lib import byte

    return byte.BYTE - _any(*characters)


@cache
def _class(member: Callable[[str], bool]) -> Any:
    return _any(*filter(member, map(chr, range(sys.maxunicode + 1))))


@cache
def _word_character() -> Any:
    from pynini.lib import utf8

    symbols = [c for c in map(chr, chain(*_EXACT)) if not c.isalnum() and c != "_"]
    others = _any(*symbols, *map(chr, _EMOJI)) | _class(str.isspace)
    return (utf8.VALID_UTF8_CHAR - others.optimize()).optimize()


def _not_ending_in(language: Any) -> Any:
    from pynini.lib import byte

    return (byte.BYTE.star - (byte.BYTE.star + language).optimize()).optimize()


def _not_starting_with(language: Any) -> Any:
    """As a right context, so it runs to the end of the text."""
    from pynini.lib import byte

    return (byte.BYTE.star - (language + byte.BYTE.star).optimize()).optimize() + "[EOS]"
