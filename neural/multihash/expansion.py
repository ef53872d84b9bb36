"""Adds tokens to a BPE tokenizer by continuing its training."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from fstlm.errors import Error, whole_number
from fstlm.neural.multihash.signatures import token_names
from fstlm.neural.tokenizers import dump_tokenizer, listed_texts, restore_tokenizer, short_runs
from fstlm.sources.tokenizer import BYTE_TOKEN

# Old tokens are shown to the trainer as characters from here on, where none is a space.
_FIRST = 0x10000
_MAX_TOKENS = 0x110000 - _FIRST


def extend_tokenizer(tokenizer: Any, texts: Iterable[str], count: int) -> Any:
    """Returns a new BPE tokenizer with up to `count` more tokens, for `MultiHashFormer.expand`.

    The method is ours. It first adds the characters that the tokenizer lacks, and then merges,
    which rank after the old merges. Each new token occurs at least twice in the texts. Old tokens
    keep their ids.

    Args:
        tokenizer: A fast BPE tokenizer, which is left unchanged.
        texts: The texts from which the tokens are learned.
        count: The most tokens to add.

    Raises:
        Error: The tokenizer is not BPE, or marks its word pieces, or the texts repeat nothing that
            could be a new token.
    """
    count, texts = whole_number("count", count, least=1), listed_texts("texts", texts)
    names = token_names(tokenizer)
    stored = json.loads(dump_tokenizer(tokenizer).tobytes())
    pipeline, model = stored["pipeline"], stored["pipeline"]["model"]
    marked = model.get("continuing_subword_prefix") or model.get("end_of_word_suffix")
    if model["type"] != "BPE" or marked:
        raise Error(
            "only a BPE tokenizer without word-piece marks can learn more tokens; add them to "
            "this one with its add_tokens, and expand the model with that"
        )
    if len(names) + count > _MAX_TOKENS:
        raise Error(f"{count:,} more tokens are too many; the most in all is {_MAX_TOKENS:,}")
    vocabulary, before = model["vocab"], len(names)
    # Otherwise tokenizers would renumber the added tokens, to come after the new ones.
    vocabulary.update({token["content"]: token["id"] for token in pipeline["added_tokens"]})

    def add(name: str) -> None:
        if name not in vocabulary:
            vocabulary[name] = len(names)
            names.append(name)

    for character in _missing_characters(pipeline, texts)[:count]:
        add(character)
    markers = {token["content"] for token in pipeline["added_tokens"]} | {model.get("unk_token")}
    barred = set[str]()
    for pair in _merges(pipeline, texts, before + count - len(names)):
        left, right = ("".join(str(names[ord(x) - _FIRST]) for x in part) for part in pair)
        name = left + right
        # Text that spells a marker, as WikiText does <unk>, must stay text.
        if name in markers or BYTE_TOKEN.fullmatch(name) or {left, right} & barred:
            barred.add(name)
        else:
            add(name)
            model["merges"].append([left, right])
    if len(names) == before:
        raise Error("the text repeats nothing that could be a new token; give more text")
    return restore_tokenizer(np.frombuffer(json.dumps(stored).encode(), np.uint8))


def _missing_characters(pipeline: dict[str, Any], texts: list[str]) -> list[str]:
    """Returns the repeated characters that have no token, the most common first."""
    backend = Tokenizer.from_str(json.dumps(pipeline))
    counts = Counter[str]()
    for text in texts:
        text = backend.normalizer.normalize_str(text) if backend.normalizer else text
        if backend.pre_tokenizer:
            text = "".join(word for word, _ in backend.pre_tokenizer.pre_tokenize_str(text))
        counts.update(text)
    return [x for x, n in counts.most_common() if n > 1 and x not in pipeline["model"]["vocab"]]


def _merges(pipeline: dict[str, Any], texts: list[str], count: int) -> list[list[str]]:
    lines = list(short_runs(_as_characters(pipeline, texts)))
    learner = Tokenizer(models.BPE())
    learner.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    size = len(set().union(*lines) - {" "}) + count
    trainer: Any = trainers.BpeTrainer
    learner.train_from_iterator(
        lines, trainer(vocab_size=size, min_frequency=2, show_progress=False)
    )
    return list(json.loads(learner.to_str())["model"]["merges"])


def _as_characters(pipeline: dict[str, Any], texts: list[str]) -> Iterator[str]:
    """Rewrites each text with a character for each token, and a space where none may merge."""
    backend = Tokenizer.from_str(json.dumps(pipeline))
    backend.encode_special_tokens = True
    apart = {token["content"] for token in pipeline["added_tokens"]}
    apart.add(pipeline["model"].get("unk_token"))
    for found in backend.encode_batch(texts, add_special_tokens=False):
        line, last = [], None
        for i, name, word in zip(found.ids, found.tokens, found.word_ids, strict=True):
            if word != last or name.startswith("▁"):
                line.append(" ")
            line.append(" " if name in apart or BYTE_TOKEN.fullmatch(name) else chr(_FIRST + i))
            last = word
        yield "".join(line)
