"""Each token's signature: a bucket from each hash function, and no two signatures alike."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain, count
from typing import Any, TypeAlias

import mmh3

from fstlm.errors import Error
from fstlm.neural.tokenizers import ends

Signature: TypeAlias = tuple[int, ...]


def token_names(tokenizer: Any) -> list[str | None]:
    """By id, with None where an id has no token."""
    ends(tokenizer)  # refuses what is no tokenizer
    names = {i: name for name, i in tokenizer.get_vocab().items()}
    return [names.get(i) for i in range(max(names) + 1)]


def padding_id(tokenizer: Any) -> int:
    """EOS stands in for a missing PAD."""
    return ends(tokenizer)[1] if tokenizer.pad_token_id is None else int(tokenizer.pad_token_id)


def assign(
    names: Sequence[str | None],
    pad: int,
    hashes: int,
    buckets: int,
    known: Sequence[Sequence[int]] = (),
) -> list[Signature]:
    """A signature for each id. Those of the first ids may be `known`, and are kept.

    Coordinate k is hashed with the seed k, and then with `hashes`, `hashes` + 1 and so on while no
    free signature starts that way. So a collision moves only the last coordinate, as published,
    unless all its buckets are taken. Bucket 0 is for `pad`, and for ids that have no token.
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
                tries = (_bucket(name, seed, buckets) for seed in chain([k], count(hashes)))
                signature += (next(b for b in tries if taken[(*signature, b)] < below[k]),)
        if name is not None:
            taken.update(signature[: k + 1] for k in range(hashes))
        table.append(signature)
    return table


def _bucket(name: str, seed: int, buckets: int) -> int:
    return 1 + mmh3.hash128(name.encode(), seed, x64arch=True, signed=False) % (buckets - 1)
