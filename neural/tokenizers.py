"""The tokenizer of a model that is trained here: learning, borrowing and storing one."""

import json
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fstlm.errors import Error, summary, whole_number
from fstlm.sources.hub import open_tokenizer

END = "<|endoftext|>"
_ROLES = ("bos_token", "eos_token", "unk_token", "pad_token", "sep_token", "cls_token")


def learn_tokenizer(texts: Iterable[str], size: int) -> Any:
    """Byte-level BPE of at most `size` tokens, so that it spells any text. 257 gives bytes."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
    from transformers import PreTrainedTokenizerFast

    if whole_number("the vocabulary's size", size, least=257) > 1 << 24:
        raise Error(f"a vocabulary of {size:,} tokens is too large; give at most {1 << 24:,}")
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    trainer: Any = trainers.BpeTrainer
    options = {"initial_alphabet": pre_tokenizers.ByteLevel.alphabet(), "show_progress": False}
    backend.train_from_iterator(texts, trainer(vocab_size=size, special_tokens=[END], **options))
    wrap: Any = PreTrainedTokenizerFast
    return wrap(tokenizer_object=backend, bos_token=END, eos_token=END)


def borrow_tokenizer(name: str) -> Any:
    """That of a Hugging Face model, by its name or folder."""
    tokenizer = open_tokenizer(name)
    dump_tokenizer(tokenizer)  # fails now, not after the training
    return tokenizer


def ends(tokenizer: Any) -> tuple[int, int]:
    """The ids that start and end a text. EOS stands in for a missing BOS."""
    if not hasattr(tokenizer, "added_tokens_decoder"):
        raise Error(f"tokenizer={tokenizer!r:.60} must be one of transformers'")
    eos = next((i for i in (tokenizer.eos_token_id, tokenizer.sep_token_id) if i is not None), None)
    if eos is None:
        raise Error("the tokenizer has no token that ends a text; set its eos_token")
    return next(
        i for i in (tokenizer.bos_token_id, tokenizer.cls_token_id, eos) if i is not None
    ), eos


def encode_texts(tokenizer: Any, texts: list[str]) -> list[list[int]]:
    """With nothing added or cut. Text that spells a special token is text."""
    backend = _backend(tokenizer)
    backend.encode_special_tokens = True
    return [found.ids for found in backend.encode_batch(texts, add_special_tokens=False)]


def dump_tokenizer(tokenizer: Any) -> NDArray[np.uint8]:
    """JSON as an array, so that the checksum of a folder covers it."""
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
    """A copy that neither cuts nor pads."""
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
