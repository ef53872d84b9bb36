"""Random checkpoints small enough to enumerate."""

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

SPECIAL = ["<s>", "</s>", "<stop>", "<pad>"]
ORDINARY = ["a", "b", "Ġ", "ab", "Ġa"]
SPELLINGS = ["a", "b", " ", "ab", " a"]


def save(folder, architecture="gpt2", *, bos="<s>", decoder=None, **config):
    """Returns the model. It has two ends, a padding token, and two rows that no token uses."""
    vocabulary = {token: i for i, token in enumerate(SPECIAL + ORDINARY)}
    backend = Tokenizer(models.BPE(vocabulary, [("a", "b"), ("Ġ", "a")]))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoder or decoders.ByteLevel()
    backend.add_special_tokens(SPECIAL)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, bos_token=bos, eos_token="</s>")
    tokenizer.save_pretrained(folder)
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
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(
        AutoConfig.for_model(architecture, **settings | config)
    )
    model.save_pretrained(folder)
    return model.eval()
