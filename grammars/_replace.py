"""Replacing the entries of a dictionary: `make_total` of a machine that accepts just the keys."""

from collections.abc import Iterable, Mapping

from fstlm.automata.bundles import Bundle, Rows, label_set
from fstlm.automata.core import Core, spellings_of
from fstlm.automata.derived import TotalCore
from fstlm.automata.machine import Machine
from fstlm.automata.transducer import Transducer, transducer_of
from fstlm.compiled.kernels import without_collection
from fstlm.errors import Error
from fstlm.strings import String

_ROOT, _END = 0, 1


def replace(mapping: Mapping[str, str], *, whole_words: bool = True) -> Transducer:
    """Replaces each key of a dictionary with its value, and copies the rest of the text.

    It takes the leftmost key, the longest if several start there, and goes on after it. Values are
    not searched again. Matching is exact, byte for byte: put `lowercase()` first to ignore case,
    `strip_accents()` to ignore accents, and `words()` to ignore spacing.

    The machine is `Transducer.make_total` of the list of pairs, so its states are made on demand.
    Applying it, composing it, saving it and putting it after a model set no limit on the entries,
    though a search slows down when many keys that start alike have unrelated values. Precovers,
    exports, drawings and the checks on delay build the whole machine, and may raise `LimitError`
    from a few thousand entries on.

    Args:
        mapping: The keys and their values, as plain str of one word or several, never in Pynini's
            syntax. An empty value deletes the key and leaves the spaces around it. Empty keys, NUL
            and lone surrogates are refused.
        whole_words: Whether a key counts only with no letter, mark or number (categories L, M and
            N) directly before or after it. So `grey` is found in `grey's` and `blue-grey`, but not
            in `greyhound`. Chinese and other scripts without spaces need False.
    """
    if not isinstance(mapping, Mapping):
        raise Error(
            f"replace takes a dict such as {{'colour': 'color'}}, not the {type(mapping).__name__} "
            f"{mapping!r:.60}"
        )
    if not isinstance(whole_words, bool):
        raise Error(f"whole_words={whole_words!r:.60} must be True or False")
    entries = []
    for key, value in mapping.items():
        spelled = _spell(key, f"the key {key!r:.60}")
        if not spelled:
            raise Error(
                f"the key for {value!r:.60} is empty, so it would match everywhere; drop it"
            )
        entries.append((spelled, _spell(value, f"the value {value!r:.60} of {key!r:.60}")))
    keys = Core(_trie(entries), "byte", "byte", spellings_of(None, "byte"), is_function=True)
    return transducer_of(TotalCore(keys, None, whole_words))


def _spell(text: object, name: str) -> bytes:
    if not isinstance(text, str):
        raise Error(f"{name} must be a str, not {type(text).__name__}; an empty value deletes")
    if "\0" in text:
        raise Error(f"{name} holds NUL, which grammars only copy; remove it")
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise Error(f"{name} holds a lone surrogate, which UTF-8 cannot spell; remove it") from None


@without_collection()
def _trie(entries: Iterable[tuple[bytes, bytes]]) -> Machine:
    """Builds a trie of the keys.

    It writes one byte of the value for each byte that it reads, and the rest of the value with the
    key's last byte.
    """
    rows: list[list[Bundle]] = [[], []]
    inner: dict[tuple[int, int, String], int] = {}
    for key, value in entries:
        state = _ROOT
        for index, byte in enumerate(key[:-1]):
            output = tuple(value[index : index + 1])
            if (state, byte, output) not in inner:
                inner[state, byte, output] = len(rows)
                rows[state].append((label_set(byte), output, len(rows), 0))
                rows.append([])
            state = inner[state, byte, output]
        rows[state].append((label_set(key[-1]), tuple(value[len(key) - 1 :]), _END, 0))
    return Machine((((), _ROOT, 0),), Rows(rows), frozenset([_END]))
