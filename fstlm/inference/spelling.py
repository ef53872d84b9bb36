"""Saying where a source's tokens cannot spell a text, or where its tokenizer changes one."""

from bisect import bisect_right

from fstlm.errors import Error
from fstlm.sources.edits import edited, moved
from fstlm.sources.source import Source
from fstlm.sources.tokenizer import UNKNOWN
from fstlm.strings import common_prefix, decode, encode


def require_spelling(source: Source, raw: bytes, what: str) -> list[int]:
    edits = source.edits(raw)
    data, tokens = edited(raw, edits), source.tokenize_edited(raw, edits)
    spelled = source.text(tokens)
    if len(spelled) >= len(data):
        return tokens
    reach = source.vocabulary.reach
    offset = reach(data)
    if source.dummy_prefix:
        offset = max(reach(b" " + data) - 1, 0 if data.startswith(b" ") else offset)
    if not source.spacing.is_plain:  # the tokens spell more spaces than the text has
        offset = max(len(spelled), _agreed(data, reading := source.reading(data)))
        if reading[offset:].lstrip().startswith(UNKNOWN):
            offset = len(data) - len(data[offset:].lstrip(b" "))
    if offset == len(data):
        raise Error(
            f"the model's tokens cannot spell {decode(data[len(spelled) :])!r:.60}, the end of "
            f"{what}, which stops inside a token; cut it off, or use prefix_logprob"
        )
    offset = _character_start(data, offset)
    raise Error(
        f"the model's tokens cannot spell {decode(data[offset : offset + 4])[0]!r}, "
        f"{_place(source, raw, data, offset, what)}; change the text, or use a model whose tokens "
        "have it"
    )


def is_unfinished(prefix: bytes, reading: bytes) -> bool:
    """Whether the two differ only in a last word or space, which later text may complete."""
    return prefix.startswith(reading.removesuffix(UNKNOWN).rstrip()) and (
        len(prefix[_agreed(prefix, reading) :].split()) <= 1
    )


def lacks_characters(text: bytes, reading: bytes) -> bool:
    """Whether the tokenizer has skipped some characters, or given them its unknown token."""
    typed, read = ("".join(decode(x).split()) for x in (text, reading))
    return UNKNOWN in reading or len(read) < len(typed)


def describe_misreading(source: Source, raw: bytes, data: bytes, reading: bytes, what: str) -> str:
    """Words the warning. `data` is `raw` after the edits, and `reading` what its tokens spell."""
    offset = _character_start(data, _agreed(data, reading))
    typed, read = (decode(text[offset : offset + 48])[:12] for text in (data, reading))
    return (
        f"the tokenizer of {source.name!r} reads {typed!r} as {read!r}, "
        f"{_place(source, raw, data, offset, what)}. The model has not learnt to write the text as "
        "it stands, so its values from there on may be far too low; write it as the tokenizer "
        "reads it"
    )


def _agreed(one: bytes, other: bytes) -> int:
    return len(common_prefix(one, other))


def _character_start(data: bytes, offset: int) -> int:
    """Returns the start of the character that holds the byte at `offset`."""
    starts = range(max(offset - 3, 0), min(offset + 1, len(data)))
    ends = {i: i + len(encode(decode(data[i : i + 4])[0])) for i in starts}
    return next((i for i in starts if ends[i] > offset), offset)


def _place(source: Source, raw: bytes, data: bytes, offset: int, what: str) -> str:
    if raw != data:
        offset = bisect_right(moved(range(len(raw) + 1), source.edits(raw)), offset) - 1
    before = f", after {decode(raw[:offset])[-20:]!r}" if offset else ""
    return f"at byte {offset} of {what}{before}"
