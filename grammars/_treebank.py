"""Penn Treebank tokenization.

The conventions are Robert MacIntyre's, as NLTK's `TreebankWordTokenizer` applies them. The grammar
is a cascade: each rule puts spaces into the text, and the last step turns every gap into one space.
"""

import sys
from collections.abc import Callable, Iterable
from functools import cache, reduce
from typing import Any

from fstlm import Error, Transducer

# Whether a full stop is the last is known only after its closers, so a limit bounds the delay.
_MAX_CLOSERS = 4

_CONTRACTIONS = ("can not", "d 'ye", "gim me", "gon na", "got ta", "lem me", "more 'n")
_ABBREVIATIONS = "capt cf col dr etc gen jr lt messrs mr mrs ms mt prof rev sgt sr st vs"
_OTHER_CASES = {"i": "İı", "s": "ſ"}

_EXACT = (range(0x800), range(0x2000, 0x2C00), range(0x3000, 0x3040), range(0xFF00, 0x10000))
_EMOJI = range(0x1F000, 0x20000)


def treebank(*, every_sentence: bool = False) -> Transducer:
    """Splits off punctuation, quotes and clitics, and writes each unit followed by one space.

    The units are those of NLTK's `TreebankWordTokenizer`: `"I can't."` gives ``` `` I ca n't . ''
    ```. So only the text's last full stop is a unit, and its surprisal is mostly that of the text
    ending there.

    Args:
        every_sentence: Also splits off each full stop that whitespace follows, perhaps after
            closing quotes and brackets, unless it ends an initial or a title such as `Mr.`
    """
    if not isinstance(every_sentence, bool):
        raise Error(f"every_sentence={every_sentence!r:.60} must be True or False")
    return _transducer(every_sentence)


@cache  # apart from the check, since a cache takes 1 for True and raises on a list
def _transducer(every_sentence: bool) -> Transducer:
    return Transducer(_treebank_fst(every_sentence))


def _treebank_fst(every_sentence: bool = False) -> Any:
    import pynini

    rules = [
        *_opening_quotes(),
        *_punctuation(),
        *([_sentence_stops()] if every_sentence else []),
        *_brackets_and_closing_quotes(),
        *_clitics(),
        *_contractions(),
        _single_spaces(),
    ]
    return reduce(lambda done, rule: pynini.compose(done, rule).optimize(), rules)


# The rules, in order. Where one asks for a space, no other whitespace will do.


def _opening_quotes() -> Iterable[Any]:
    import pynini

    yield _rewrite(pynini.cross('"', "``"), left="[BOS]")
    yield _rewrite(_apart(_any("``")))
    yield _rewrite(_apart(pynini.cross(_any('"', "''"), "``")), left=_any(*" ([{<"))


def _punctuation() -> Iterable[Any]:
    # In a run of commas and colons, only the first of each pair is set apart.
    mark = _any(*",:")
    pairs = _not_after(mark) + (mark + mark).star
    yield _rewrite(_apart(mark), left=pairs, right=_not_before(_class(str.isdecimal)))
    yield _rewrite(_apart(_any("...", *";@#$%&?!")))
    # Unicode, unlike Python, does not count ASCII's four separator controls as whitespace.
    trailing = _class(_is_space) - _any(*"\x1c\x1d\x1e\x1f")
    stop = "." + _any(*")]}>\"'").closure(0, _MAX_CLOSERS)
    yield _rewrite(_apart(stop), left=_byte_but("."), right=trailing.star + "[EOS]")


def _sentence_stops() -> Any:
    word = _class(_is_word)
    letter = _any_case(*"abcdefghjklmnopqrstuvwxyz")  # "I" alone is the pronoun
    inside_word = word + _any("", "'", "’")
    abbreviation = (letter | _any_case(*_ABBREVIATIONS.split())).optimize()
    kept = _ending(inside_word, negate=True) + abbreviation | _any(".I", ".i", ".")
    closers = _any(*")]}>\"'”’»").closure(0, _MAX_CLOSERS)
    gap = _class(_is_space) | "[EOS]"
    return _rewrite(_apart(_any(".")), left=_not_after(kept), right=closers + gap)


def _brackets_and_closing_quotes() -> Iterable[Any]:
    import pynini

    yield _rewrite(_space(), left=_byte_but("'"), right="' ")
    yield _rewrite(_apart(_any("--", "''", *"()[]{}<>") | pynini.cross('"', "''")))


def _clitics() -> Iterable[Any]:
    host, end = _byte_but("'", " "), _any(" ") | "[EOS]"
    for clitics in (("'s", "'m", "'d", "'"), ("'ll", "'re", "'ve", "n't")):
        yield _rewrite(_space(), left=host, right=_any(*clitics, *map(str.upper, clitics)) + end)


def _contractions() -> Iterable[Any]:
    import pynini

    def split(contraction: str) -> Any:
        first, second = contraction.split()
        return _apart(_any_case(first) + _space() + _any_case(second))

    start, end = _not_after(_class(_is_word)), _not_before(_class(_is_word))
    yield _rewrite(pynini.union(*map(split, _CONTRACTIONS)), left=start, right=end)
    yield _rewrite(split("wan na"), left=start, right=_class(_is_space) | "[EOS]")
    for contraction in ("'t is", "'t was"):
        yield _rewrite(split(contraction), left=_any(" ") | "[BOS]", right=end)


def _single_spaces() -> Any:
    from pynini.lib import byte, pynutil

    space, anything = _class(_is_space), byte.BYTE.star
    unit = byte.BYTE.plus - (anything + space + anything).optimize()
    gap = pynutil.delete(space)
    spaced = unit + _space()
    return (gap.star + (spaced + gap.plus).star + spaced.ques).optimize()


# What the rules are made of. They work on bytes, so invalid UTF-8 is just text of no class.


def _is_space(character: str) -> bool:
    return character.isspace()


def _is_word(character: str) -> bool:
    if any(ord(character) in block for block in _EXACT):
        return character.isalnum() or character == "_"
    return ord(character) not in _EMOJI and not character.isspace()


@cache
def _class(member: Callable[[str], bool]) -> Any:
    points = (*range(1, 0xD800), *range(0xE000, sys.maxunicode + 1))
    return _any(*filter(member, map(chr, points)))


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


def _ending(language: Any, negate: bool) -> Any:
    from pynini.lib import byte

    return (byte.BYTE.star - (byte.BYTE.star + language).optimize()).optimize()


def _not_after(language: Any) -> Any:
    return "[BOS]" + _ending(language, True)


def _not_before(language: Any) -> Any:
    from pynini.lib import byte

    return (byte.BYTE.star - (language + byte.BYTE.star).optimize()).optimize() + "[EOS]"


def _space() -> Any:
    from pynini.lib import pynutil

    return pynutil.insert(" ")


def _apart(unit: Any) -> Any:
    return _space() + unit + _space()


def _rewrite(change: Any, left: Any = "", right: Any = "") -> Any:
    """Contexts are those of the rule's input, and of two matches that overlap the first wins."""
    import pynini
    from pynini.lib import byte

    return pynini.cdrewrite(change, left, right, byte.BYTE.star, direction="sim").optimize()
