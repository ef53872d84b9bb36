"""Penn Treebank tokenization.

The conventions are Robert MacIntyre's, as NLTK's `TreebankWordTokenizer` applies them. The grammar
is a cascade: each rule puts spaces into the text, and the last step makes every gap one space. The
rules read bytes, so invalid UTF-8 is just text that belongs to no class.
"""

import sys
from collections.abc import Callable, Iterator
from functools import cache, reduce
from itertools import chain
from typing import Any

from fstlm.automata.transducer import Transducer, core_of
from fstlm.errors import Error
from fstlm.grammars._characters import any_of
from fstlm.grammars._tables import load

_CLOSERS = ")]}>\"'"
_MAX_CLOSERS = 4  # a full stop is decided only after its closers, so a limit bounds the delay

_CONTRACTIONS = ("can not", "d 'ye", "gim me", "gon na", "got ta", "lem me", "more 'n")
_ABBREVIATIONS = "capt cf col dr etc jr lt messrs mr mrs ms mt prof rev sgt sr st vs"
_OTHER_CASES = {"i": "İı", "s": "ſ"}

# Word characters are told from others only in these blocks: alphabets up to N'Ko, punctuation and
# symbols. This class has 48 states and the exact one 310. The grammar holds three copies of it.
_EXACT = (range(1, 0x800), range(0x2000, 0x2C00), range(0x3000, 0x3040), range(0xFE00, 0x10000))
_EMOJI = range(0x1F000, 0x20000)


def treebank(*, every_sentence: bool = False) -> Transducer:
    """Splits text into Penn Treebank units, and writes each followed by one space, the last too.

    The units are those of NLTK's `TreebankWordTokenizer`, and the delay is bounded. Apart from
    quotes, units are the characters typed.

    - Any run of whitespace separates units, Unicode's spaces included.
    - `; @ # $ % & ? !`, brackets, `--` and `...` are always units. So are `,` and `:`, unless a
      digit follows, as in `3,000` and `9:30`.
    - `"` becomes two backquotes at the start of the text, or after a space or an opening bracket,
      and `''` elsewhere. `''` is a unit, which becomes two backquotes after a space or an opening
      bracket.
    - `'s 'm 'd 'll 're 've n't '` are split from the end of a word, in lower or upper case: `can't`
      gives `ca n't`.
    - `cannot d'ye gimme gonna gotta lemme more'n wanna 'tis 'twas` are split in two, in any case:
      `gonna` gives `gon na`.
    - As in NLTK, curly quotes and dashes are not punctuation, so straighten them first.
    - As in NLTK, the rules for quotes and clitics need a space, and a line break does not count:
      `"` at the start of a later line closes, and `John's` at the end of a line stays whole. Join
      wrapped lines first.

    **Full stops.** By default a full stop is a unit only at the end of the text, where only
    `) ] } > " '` and then whitespace may follow: `We left. Go.` gives `We left. Go .` So the
    surprisal of the last word and its stop is mostly the cost of ending the text.

    For reading times, use `every_sentence=True`. It also splits off each full stop that whitespace
    or the end follows, after at most four of `) ] } > " ' ” ’ »`, unless the stop comes after:

    - another full stop;
    - a lone ASCII letter, as in `J.`, `U.S.` and `e.g.`, where `I` counts only after a stop
      (`F.B.I.`);
    - one of `Capt cf Col Dr etc Jr Lt Messrs Mr Mrs Ms Mt Prof Rev Sgt Sr St vs`.

    That rule ignores case and the next word. So it works after `lowercase()`, and a stop's
    surprisal does not depend on how the next sentence starts. It misses a sentence that ends in an
    abbreviation (`in the U.S. Then`), and wrongly splits an unlisted one (`approx. five`).

    **Differences from NLTK.** These are all that are known, against NLTK 3.10.4.

    - The last stop is not split if more than four closing quotes and brackets follow it, as in
      `a.)))))`. With no limit the delay would be unbounded.
    - A contraction is split only if no letter, digit or `_` touches it. To stay small, the grammar
      tells those from other characters exactly only in U+0001–07FF, U+2000–2BFF, U+3000–303F and
      U+FE00–FFFF. Elsewhere it treats all but whitespace and the emoji, U+1F000–1FFFF, as letters.
      So it keeps `cannot।` whole and splits `cannot🄁`, and NLTK does the opposite.
    - After `,` or `:`, a digit newer than Unicode 14.0.0 does not count as a digit.
    - NUL ends one text and starts another. NLTK keeps it inside a unit.
    - NLTK reads no invalid UTF-8. Here such a byte stays in its unit, and is not a letter, a digit
      or a space.

    Args:
        every_sentence: Whether to split off the full stop of every sentence, and not only the
            text's last one.
    """
    if not isinstance(every_sentence, bool):
        raise Error(f"every_sentence={every_sentence!r:.60} must be True or False")
    return _transducer(every_sentence)


@cache  # separate from the check, since a cache confuses 1 with True and raises on a list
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


# The rules, in order. Where one asks for a space, other whitespace does not count.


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
    """The rule ignores case and the next word, so its output is certain at the space."""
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
    """A rule whose contexts match its input. Of two overlapping matches, the first wins."""
    import pynini
    from pynini.lib import byte

    return pynini.cdrewrite(change, left, right, byte.BYTE.star, direction="sim").optimize()


def _space() -> Any:
    from pynini.lib import pynutil

    return pynutil.insert(" ")


def _apart(unit: Any) -> Any:
    return _space() + unit + _space()


def _any(*strings: str) -> Any:
    return any_of(strings)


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
    """A right context, which therefore extends to the end of the text."""
    from pynini.lib import byte

    return (byte.BYTE.star - (language + byte.BYTE.star).optimize()).optimize() + "[EOS]"
