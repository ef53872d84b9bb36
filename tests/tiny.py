"""Random checkpoints small enough to enumerate."""

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForSeq2SeqLM,
    PreTrainedTokenizerFast,
)

from fstlm.sources import sizes, source

SPECIAL = ["<s>", "</s>", "<stop>", "<pad>"]
ORDINARY = ["a", "b", "Ġ", "ab", "Ġa"]
SPELLINGS = ["a", "b", " ", "ab", " a"]


def byte_level(bos="<s>", decoder=None):
    vocabulary = {token: i for i, token in enumerate(SPECIAL + ORDINARY)}
    backend = Tokenizer(models.BPE(vocabulary, [("a", "b"), ("Ġ", "a")]))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoder or decoders.ByteLevel()
    backend.add_special_tokens(SPECIAL)
    return PreTrainedTokenizerFast(tokenizer_object=backend, bos_token=bos, eos_token="</s>")


def network(architecture="gpt2", **config):
    """By default it suits `byte_level`, with two ends and two rows that no token uses."""
    settings = {
        "vocab_size": 11,
        "hidden_size": 16,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "num_key_value_heads": 2,
        "intermediate_size": 32,
        "max_position_embeddings": 64,
        "initializer_range": 0.3,
        "bos_token_id": 0,
        "eos_token_id": [1, 2],
        "pad_token_id": None,
    }
    config = AutoConfig.for_model(architecture, **settings | config)
    torch.manual_seed(0)
    kind = AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM
    return kind.from_config(config).eval()


def save(folder, architecture="gpt2", *, bos="<s>", decoder=None, **config):
    """Returns the model."""
    byte_level(bos, decoder).save_pretrained(folder)
    model = network(architecture, **config)
    model.save_pretrained(folder)
    return model


def starve(monkeypatch, pass_tokens):
    """Networks loaded from now on get the smallest caches, and passes of so many tokens."""
    starved = sizes.CPU._replace(key_bytes=0, logprob_bytes=0, pass_tokens=pass_tokens)
    monkeypatch.setattr(sizes, "CPU", starved)
    monkeypatch.setattr(source, "CACHED_PROBABILITIES", 0)
