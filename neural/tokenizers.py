"""The tokenizer of a model that is trained here: learning, borrowing and storing one."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fstlm.errors import Error, summary, whole_number
from fstlm.sources.huggingface.hub import open_tokenizer
from fstlm.storage import kind_of

END = "<|endoftext|>"
_ROLES = ("bos_token", "eos_token", "unk_token", "pad_token", "sep_token", "cls_token")
_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json")
_SURROGATE = re.compile("[\ud800-\udfff]")
_LONG_RUN = re.compile(r"\S{256}(?=\S)|\s{256}(?=\s)")


def learn_tokenizer(texts: Iterable[str], size: int) -> Any:
    """Learns a byte-level BPE tokenizer, which can spell any text.

    A word of over 256 characters, such as a genome, is cut into parts for learning, since the time
    grows with the square of a word's length.

    Args:
        texts: The texts to learn from.
        size: The greatest number of tokens, from 257 to 16,777,216. With 257, the tokens are the
            bytes and `<|endoftext|>`, which is both BOS and EOS.

    Returns:
        A fast tokenizer from transformers.
    """
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
    from transformers import PreTrainedTokenizerFast

    if whole_number("the vocabulary's size", size, least=257) > 1 << 24:
        raise Error(f"a vocabulary of {size:,} tokens is too large; give at most {1 << 24:,}")
    parts = short_runs(listed_texts("texts", texts, or_empty=True))
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    trainer: Any = trainers.BpeTrainer
    options = {"initial_alphabet": pre_tokenizers.ByteLevel.alphabet(), "show_progress": False}
    backend.train_from_iterator(parts, trainer(vocab_size=size, special_tokens=[END], **options))
    wrap: Any = PreTrainedTokenizerFast
    return wrap(tokenizer_object=backend, bos_token=END, eos_token=END)


def borrow_tokenizer(name: str) -> Any:
    """Opens the tokenizer of a Hugging Face model, by its name or folder."""
    if kind_of(name) is not None:
        raise Error(
            f"{name!r} is from fstlm train, not Hugging Face; open the model in Python, and give "
            "the folder that its tokenizer.save_pretrained writes"
        )
    if os.path.isdir(name) and not any(os.path.isfile(os.path.join(name, x)) for x in _FILES):
        raise Error(
            f"the folder {name!r} has no {' or '.join(_FILES)}; give a Hugging Face model's"
        )
    tokenizer = open_tokenizer(name)
    dump_tokenizer(tokenizer)  # fails now, not after the training
    return tokenizer


def ends(tokenizer: Any) -> tuple[int, int]:
    """Returns the ids that start and end a text. EOS is used in place of a missing BOS."""
    if not hasattr(tokenizer, "added_tokens_decoder"):
        raise Error(f"tokenizer={tokenizer!r:.60} must be one of transformers'")
    eos = next((i for i in (tokenizer.eos_token_id, tokenizer.sep_token_id) if i is not None), None)
    if eos is None:
        raise Error("the tokenizer has no token that ends a text; set its eos_token")
    starts = (*_put_first(tokenizer), tokenizer.bos_token_id, tokenizer.cls_token_id, eos)
    return next(i for i in starts if i is not None), eos


def _put_first(tokenizer: Any) -> list[int]:
    """Returns the ids that its template puts before a text, which override a declared BOS."""
    from tokenizers import Tokenizer, models

    template = getattr(getattr(tokenizer, "backend_tokenizer", None), "post_processor", None)
    if template is None:
        return []
    probe = Tokenizer(models.WordLevel({"a": 0}, "a"))
    probe.post_processor = template
    framed = probe.encode("a")
    first = list(dict.fromkeys(framed.ids[: framed.special_tokens_mask.index(0)]))
    if len(first) > 1:
        raise Error(
            f"the tokenizer starts a text with {len(first)} special tokens, and a row in training "
            "has room for one; use another tokenizer"
        )
    return first


def encode_texts(tokenizer: Any, texts: list[str]) -> list[list[int]]:
    """Returns each text's ids, with nothing added or cut, and no text read as a special token."""
    backend = _backend(tokenizer)
    backend.encode_special_tokens = True
    # Some models, such as T5's, have the special tokens among their ordinary pieces too.
    special = {i: x.content for i, x in backend.get_added_tokens_decoder().items() if x.special}
    special.pop(tokenizer.unk_token_id, None)

    def as_text(i: int) -> list[int]:
        return [piece.id for x in special[i] for piece in backend.model.tokenize(x)]

    try:
        encoded = backend.encode_batch(texts, add_special_tokens=False)
    except Exception as error:  # tokenizers raises plain Exceptions
        raise Error(
            f"the tokenizer cannot spell the text ({summary(error)}); use another, or learn one"
        ) from None
    return [
        ids
        if special.keys().isdisjoint(ids)
        else [j for i in ids for j in (as_text(i) if i in special else [i])]
        for ids in (found.ids for found in encoded)
    ]


def skipped_share(tokenizer: Any, texts: list[str]) -> float:
    """Returns the share of the characters that a BPE with no unknown token silently skips."""
    from tokenizers import models

    backend = tokenizer.backend_tokenizer
    model = backend.model
    if not isinstance(model, models.BPE) or model.unk_token is not None:
        return 0.0

    def skipped(text: str) -> bool:
        text = backend.normalizer.normalize_str(text) if backend.normalizer else text
        if backend.pre_tokenizer:
            text = "".join(word for word, _ in backend.pre_tokenizer.pre_tokenize_str(text))
        return not all(map(model.tokenize, text))

    counts = Counter[str]()
    for text in texts:
        counts.update(text)
    return sum(n for x, n in counts.items() if skipped(x)) / counts.total()


def dump_tokenizer(tokenizer: Any) -> NDArray[np.uint8]:
    """Returns the tokenizer as an array of JSON bytes, so that a folder's checksum covers it."""
    roles = {role: str(token) for role in _ROLES if (token := getattr(tokenizer, role, None))}
    stored = {
        "pipeline": json.loads(_backend(tokenizer).to_str()),
        "options": roles | {"chat_template": tokenizer.chat_template},
    }
    return np.frombuffer(json.dumps(stored).encode(), np.uint8)


def restore_tokenizer(array: NDArray[np.uint8]) -> Any:
    from tokenizers import Tokenizer
    from transformers import PreTrainedTokenizerFast

    stored = json.loads(array.tobytes())
    options = {name: stored["options"].get(name) for name in (*_ROLES, "chat_template")}
    wrap: Any = PreTrainedTokenizerFast
    return wrap(
        tokenizer_object=Tokenizer.from_str(json.dumps(stored["pipeline"])),
        **{name: value for name, value in options.items() if value},
    )


def _backend(tokenizer: Any) -> Any:
    """Returns a copy of the tokenizer's back end that neither truncates nor pads."""
    try:
        backend = tokenizer.backend_tokenizer
        backend = type(backend).from_str(backend.to_str())
    except Exception as error:  # tokenizers raises plain Exceptions
        raise Error(
            f"a {type(tokenizer).__name__} cannot be stored with a model ({summary(error)}); use "
            "a fast tokenizer of transformers'"
        ) from None
    backend.no_truncation()
    backend.no_padding()
    return backend


def short_runs(texts: Iterable[str]) -> Iterator[str]:
    """Cuts texts inside very long words, since BPE's training is quadratic in a word's length."""
    for text in texts:
        cuts = [0, *(run.end() for run in _LONG_RUN.finditer(text)), len(text)]
        yield from (text[start:end] for start, end in pairwise(cuts))


def listed_texts(name: str, texts: Iterable[str], *, or_empty: bool = False) -> list[str]:
    if isinstance(texts, str | bytes) or not isinstance(texts, Iterable):
        raise Error(f"{name} must be a list of str, not {texts!r:.60}")
    listed = list(texts)
    for text in listed:
        if not isinstance(text, str):
            raise Error(f"{name} must hold only str, not {text!r:.60}")
        if lone := _SURROGATE.search(text):
            raise Error(f"{name} holds {lone[0]!r}, which is not valid Unicode; decode it again")
    if not (or_empty or any(listed)):
        raise Error(f"{name} is empty; give some text")
    return list(filter(None, listed))


def table_rows(tokenizer: Any) -> int:
    """Returns how many embeddings the tokenizer's ids need."""
    return int(max(tokenizer.get_vocab().values())) + 1
