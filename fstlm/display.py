"""Results as HTML, for notebooks."""

import math
from collections.abc import Iterable, Sequence
from itertools import groupby

MAX_WORDS = 2000
_SYMBOLS = 10
_DARKEST_BITS = 20.0  # fixed, so that a colour means the same in every table
# MathJax's names for what it must leave alone, in versions 2 and 3.
_NO_MATHS = "tex2jax_ignore mathjax_ignore"


def visible(text: str) -> str:
    """Control characters, invisible ones and undecodable bytes, as their escapes."""
    return "".join(map(_visible, text))


def _visible(character: str) -> str:
    if "\udc80" <= character <= "\udcff":
        return f"\\x{ord(character) - 0xDC00:02x}"
    if character.isprintable() or character in "\u00a0\u200c\u200d":  # these belong to words
        return character
    return character.encode("unicode_escape").decode()


def escape(text: str) -> str:
    """Text that stays text.

    Not every notebook heeds MathJax's classes, and entities do not stop it. But it looks for a
    formula only within a run of text, so each character that could open one gets its own element.
    """
    return "".join(_ESCAPES.get(character, character) for character in visible(text))


_ESCAPES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;", "'": "&#x27;"} | {
    character: f"<span>&#{ord(character)};</span>" for character in "$\\`"
}


def plain(html: str) -> str:
    return f'<div class="{_NO_MATHS}">{html}</div>'


def coloured_words(words: Iterable[tuple[object, str, float]], count: int) -> str:
    """A paragraph a text, from (text, word, bits). There are `count` words in all."""
    paragraphs = [
        f"<p>{' '.join(_word(word, bits) for _, word, bits in text)}</p>"
        for _, text in groupby(words, key=lambda row: str(row[0]))
    ]
    key = " ".join(_word(str(bits), bits) for bits in (0, 5, 10, 15, 20))
    cut = f". These are the first {MAX_WORDS:,} of {count:,} words." if count > MAX_WORDS else ""
    return f"{''.join(paragraphs)}<p><small>Surprisal in bits: {key}{cut}</small></p>"


def _word(word: str, bits: float) -> str:
    if math.isnan(bits):
        return f'<span style="opacity:0.5" title="no value">{escape(word)}</span>'
    style = _shade(bits / _DARKEST_BITS) + (";outline:1px solid red" if bits == math.inf else "")
    return f'<span style="{style}" title="{bits:.2f} bits">{escape(word)}</span>'


def _shade(share: float) -> str:
    """Translucent, so that it suits light and dark themes."""
    return f"background:rgba(255,110,0,{0.75 * min(max(share, 0.0), 1.0):.2f})"


def distribution_table(logprobs: Sequence[tuple[object, float]]) -> str:
    """The likeliest symbols, which come first, and the rest in one row."""
    rows = [(repr(symbol), logprob) for symbol, logprob in logprobs[:_SYMBOLS]]
    if rest := [logprob for _, logprob in logprobs[_SYMBOLS:]]:
        mass = rest[0] + math.log(math.fsum(math.exp(logprob - rest[0]) for logprob in rest))
        rows.append((f"{len(rest):,} more", mass))
    body = "".join(
        f'<tr><td style="white-space:pre">{escape(name)}</td>'
        f'<td style="{_shade(math.exp(logprob))}">{math.exp(logprob):.4g}</td>'
        f"<td>{logprob:.3f}</td></tr>"
        for name, logprob in rows
    )
    head = "<tr><th>symbol</th><th>probability</th><th>log probability</th></tr>"
    return plain(f"<table><thead>{head}</thead><tbody>{body}</tbody></table>")
