"""Random models whose tokenizers can spell the triplets, and their attention from plain passes."""

from functools import cache

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

import fstlm
from fstlm.neural import bloom
from tests import tiny


@cache
def tokenizer(size=4000, metaspace=False):
    """With 4,000 tokens at most, every word of the triplets is one."""
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder, alphabet = decoders.ByteLevel(), pre_tokenizers.ByteLevel.alphabet()
    if metaspace:
        backend.pre_tokenizer, backend.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
        alphabet = []
    trainer = trainers.BpeTrainer(
        vocab_size=size, special_tokens=tiny.SPECIAL, initial_alphabet=alphabet, show_progress=False
    )
    backend.train_from_iterator([text for triplet in bloom.TRIPLETS for text in triplet], trainer)
    return PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>", eos_token="</s>")


def network(architecture="gpt2", **config):
    settings = {"vocab_size": len(tokenizer()), "num_attention_heads": 4, "hidden_size": 32}
    return tiny.network(architecture, **settings | {"num_key_value_heads": 4} | config)


def load(model, **options):
    return fstlm.load(model, tokenizer(), **options)


def ids(text):
    return [0, *tokenizer().encode(text)]


def attention(eager_model, row):
    """As (heads of every layer, queries, keys), with BOS at position 0."""
    with torch.no_grad():
        output = eager_model(torch.tensor([row]), output_attentions=True, use_cache=False)
    return torch.cat([x[0] for x in output.attentions if x is not None]).numpy()
