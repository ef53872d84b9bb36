"""The tokens and the time that each kind of architecture takes for one search.

    OMP_NUM_THREADS=1 python benchmarks/architectures.py FILE [--bytes 1000] [--only NAME ...]

The networks have real sizes and random weights, and every window is 64 tokens. Random weights would
make a search wander, so GPT-2 answers its questions, and each question also goes to the network
that is measured. Only that network's time is counted, against its own plain pass over the text.
"""

import argparse
import random
import statistics

import numpy as np
import torch
from common import MODEL, read_paragraphs, timed
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM

import fstlm
from fstlm.model import pipeline_of

SIZE = {"hidden_size": 768, "num_hidden_layers": 12, "num_attention_heads": 12}
DENSE = SIZE | {"intermediate_size": 2048, "num_key_value_heads": 4, "head_dim": 64}
SLIDING = DENSE | {"sliding_window": 64}
LOCAL = {"attention_types": [[["global", "local"], 6]], "window_size": 64, "num_layers": 12}
JAMBA = {"attn_layer_period": 4, "attn_layer_offset": 2, "num_experts": 1}
SHAPES = {
    "llama": DENSE,
    "mistral": SLIDING,
    "gemma2": SLIDING,
    "gemma3_text": SLIDING,
    "phi3": SLIDING,
    "gpt_neo": SIZE | LOCAL,
    "bloom": SIZE,
    "mamba": {"hidden_size": 768, "num_hidden_layers": 24},
    "jamba": DENSE | JAMBA | {"use_mamba_kernels": False},
    "t5": {"d_model": 768, "d_ff": 2048, "num_layers": 12, "num_heads": 12},
}


def build(name: str, tokenizer):
    end = tokenizer.eos_token_id
    ids = dict.fromkeys(["bos_token_id", "eos_token_id", "decoder_start_token_id"], end)
    config = AutoConfig.for_model(
        name, vocab_size=len(tokenizer), pad_token_id=None, **ids, **SHAPES[name]
    )
    torch.manual_seed(0)
    kind = AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM
    return kind.from_config(config).eval()


@torch.inference_mode()
def plain(model, source, tokens: list[int]) -> torch.Tensor:
    tokenizer = source.tokenizer
    ids = torch.tensor([[tokenizer.bos, *(tokenizer.ids[token] for token in tokens)]])
    if model.config.is_encoder_decoder:
        given = torch.tensor([tokenizer.encode(source.prompt)])
        return model(input_ids=given, decoder_input_ids=ids).logits[0, -1]
    return model(ids, use_cache=False).logits[0, -1]


def measure(name: str, guide: fstlm.LanguageModel, text: str) -> tuple[str, int, int, float, float]:
    answering = pipeline_of(guide).source
    tokenizer = answering.tokenizer.original
    model = build(name, tokenizer)
    prompt = "Tell a story." if model.config.is_encoder_decoder else None
    source = pipeline_of(fstlm.load(model, tokenizer, prompt=prompt)).source
    seconds, asked = [], []

    def answer(queries):
        seconds.append(timed(lambda: source.log_masses(queries))[1])
        asked.extend(queries.contexts)
        return type(answering).log_masses(answering, queries)

    answering.forget()
    answering.log_masses, answering.batch_size = answer, source.batch_size
    answering.spare_contexts = source.spare_contexts
    guide.surprisal(text)
    passes, tokens = source.counts.passes, source.counts.tokens
    own = source.tokenize(text.encode())
    unit = statistics.median(timed(lambda: plain(model, source, own))[1] for _ in range(3))
    worst, columns = 0.0, [*source.tokenizer.ids, *source.tokenizer.eos]
    for context, found in source.distributions(set(random.Random(0).sample(asked, 3))):
        expected = plain(model, source, context.tokens(context.depth))[columns].log_softmax(0)
        worst = max(worst, float(np.abs(np.log(found) - expected.numpy()).max()))
    return source.pretrained.abilities.way, passes, tokens, sum(seconds) / unit, worst


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("--bytes", type=int, default=1000)
    parser.add_argument("--only", action="append", choices=list(SHAPES)[1:])
    arguments = parser.parse_args()
    text = " ".join(read_paragraphs(arguments.file))[: arguments.bytes].rsplit(" ", 1)[0]
    guide, full = fstlm.load(MODEL, device="cpu"), 0
    print("| Architecture | Way | Passes | Tokens, against llama | Plain passes | Worst nats |")
    for name in ["llama", *arguments.only] if arguments.only else SHAPES:
        way, passes, tokens, ratio, worst = measure(name, guide, text)
        full = full or tokens
        cells = name, way, passes, f"{tokens / full:.2f}", f"{ratio:.1f}", f"{worst:.0e}"
        print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    main()
