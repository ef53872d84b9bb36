"""Each token's signature: a bucket from each hash function, and no two signatures alike."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, count
from typing import Any, TypeAlias

import mmh3
import numpy as np

from fstlm.errors import Error
from fstlm.neural.tokenizers import encode_texts, ends, listed_texts

Signature: TypeAlias = tuple[int, ...]

_SPACES = "Ġ▁ "  # as tokens' names write one
_SHARED_TRIES = 8


def token_names(tokenizer: Any) -> list[str | None]:
    """Returns the tokens' names by id, with None where an id has no token."""
    ends(tokenizer)  # raises if it is not a tokenizer
    names = {i: name for name, i in tokenizer.get_vocab().items()}
    return [names.get(i) for i in range(max(names) + 1)]


def padding_id(tokenizer: Any) -> int:
    """Returns the id of PAD, or that of EOS if there is no PAD."""
    return ends(tokenizer)[1] if tokenizer.pad_token_id is None else int(tokenizer.pad_token_id)


def ranks_in(texts: Iterable[str], tokenizer: Any) -> list[int]:
    """Returns each id's rank by frequency in the texts. The most common has rank 0."""
    ids = np.concatenate([[], *encode_texts(tokenizer, listed_texts("texts", texts))]).astype(int)
    counts = np.bincount(ids, minlength=len(token_names(tokenizer)))
    return list(map(int, np.argsort(np.argsort(-counts, kind="stable"))))


def written_ids(tokenizer: Any) -> list[int]:
    """Returns the ids that a corpus can hold: ordinary tokens, EOS and the unknown token."""
    numbers = tokenizer.get_vocab()
    # A tokenizer's model can write an unknown token that the tokenizer does not declare.
    model = json.loads(tokenizer.backend_tokenizer.to_str())["model"]
    unknown = tokenizer.unk_token_id, model.get("unk_id"), numbers.get(model.get("unk_token"))
    special = {i for i, token in tokenizer.added_tokens_decoder.items() if token.special}
    special = (special | set(tokenizer.all_special_ids)) - {ends(tokenizer)[1], *unknown}
    return sorted(set(numbers.values()) - special)


def assign(
    names: Sequence[str | None],
    pad: int,
    hashes: int,
    buckets: int,
    known: Sequence[Sequence[int]] = (),
    ranks: Sequence[int] | None = None,
) -> list[Signature]:
    """Returns a signature for each id. The `known` signatures of the first ids are kept.

    Coordinate k is hashed with the seed k, and then with `hashes`, `hashes` + 1 and so on while no
    free signature starts that way. So a collision moves only the last coordinate, as published,
    unless all its buckets are taken. Bucket 0 is for `pad`, and for ids that have no token.
    Given each id's rank by frequency, a coordinate first tries the buckets of `_by_spelling`.
    """
    needed, room = sum(name is not None for name in names), (buckets - 1) ** hashes + 1
    if needed > room:
        raise Error(
            f"{hashes} hashes of {buckets:,} buckets make only {room:,} signatures, and there are "
            f"{needed:,} tokens; use fewer tokens, or a model with more hashes or buckets"
        )
    below = [(buckets - 1) ** (hashes - 1 - k) for k in range(hashes)]  # signatures to a prefix
    taken, zeros = Counter[Signature](), (0,) * hashes
    table: list[Signature] = []
    for i, name in enumerate(names):
        if i < len(known):
            signature = tuple(known[i])
        elif name is None or (i == pad and not taken[zeros]):  # an earlier PAD keeps them
            signature = zeros
        else:
            signature = ()
            for k in range(hashes):
                tries: Iterator[int] = (
                    _bucket(name, seed, buckets) for seed in chain([k], count(hashes))
                )
                first = _by_spelling(name, ranks[i], k, hashes, buckets) if ranks else ()
                tries = chain(first, tries)
                signature += (next(b for b in tries if taken[(*signature, b)] < below[k]),)
        if name is not None:
            taken.update(signature[: k + 1] for k in range(hashes))
        table.append(signature)
    return table


def _by_spelling(name: str, rank: int, k: int, hashes: int, buckets: int) -> Iterator[int]:
    """Yields the buckets that a token prefers for coordinate k, in the chain form.

    Half of the buckets each belong to one of the most common tokens. The others are shared: by a
    token's class in the first hash, and by longer and longer prefixes in the later ones. In the
    first hash, tokens that start with a space get the odd shared buckets, and other tokens the even
    ones. The probability that a word ends is then a sum over first buckets.
    """
    owned = (buckets - 1) // 2
    if rank % hashes == k and rank // hashes < owned:
        yield 1 + rank // hashes
    word = name.lstrip(_SPACES)
    if k == hashes - 1:
        feature = name
    elif k:
        feature = word[: 2 * k + 1].lower()
    else:
        feature = f"{word != name} {word[:1].isupper()} {word[-2:].lower()}"
    bucket = _bucket(feature, k, buckets - owned)
    if k == 0 and bucket % 2 != (word != name) and buckets - owned > 2:
        bucket += 1 if bucket == 1 else -1
    yield owned + bucket
    yield from (owned + _bucket(name, hashes + x, buckets - owned) for x in range(_SHARED_TRIES))


def _bucket(name: str, seed: int, buckets: int) -> int:
    return 1 + mmh3.hash128(name.encode(), seed, x64arch=True, signed=False) % (buckets - 1)
