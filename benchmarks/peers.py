"""Speed and error beside minicons, CharacterBeam and ByteSampler, where they can be imported.

python benchmarks/peers.py [FILE ...] [--unit byte|step|word]...

All three run under transformers 4.57.1.
"""

import argparse
import math
import sys
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from common import MODEL, stock, timed
from paragraphs import FAST, PARAGRAPH, byte_bits, choose, reference, word_bits

import fstlm
from fstlm.inference.settings import Settings
from fstlm.model import pipeline_of


def ours(lm: fstlm.LanguageModel, threshold: float, score, text: str) -> np.ndarray:
    pipeline_of(lm).source.forget()
    return score(fstlm.LanguageModel(pipeline_of(lm), Settings(threshold)), text)


def step_bits(lm: fstlm.LanguageModel, text: str) -> np.ndarray:
    """A byte at a time, with the whole distribution at each, and no sight of what is to come."""
    state, logs = lm.start(), []
    for byte in text.encode():
        logs.append(state.next_logprobs()[byte])
        state = state.advance(byte)
    return -np.array(logs) / math.log(2)


def byte_sampler(model, tokenizer):
    import torch
    from byte_sampling import ByteConditioning

    restore_cache_lists()
    conditioning = ByteConditioning(model, tokenizer)

    @torch.inference_mode()
    def score(text: str) -> np.ndarray:
        sampler, logs = conditioning.get_bytewise_sampler(), []
        for byte in text.encode():
            logs.append(float(sampler.get_dists()[0].log_softmax(0)[byte]))
            sampler.add_context([bytes([byte])])
        return -np.array(logs) / math.log(2)

    return score


def restore_cache_lists() -> None:
    """ByteSampler reads and sets two lists that transformers' cache had up to version 4.53."""
    from transformers import DynamicCache

    def listed(name: str) -> property:
        def assign(cache, tensors) -> None:
            for layer, tensor in zip(cache.layers, tensors, strict=True):
                setattr(layer, name, tensor)

        return property(lambda cache: [getattr(layer, name) for layer in cache.layers], assign)

    DynamicCache.key_cache, DynamicCache.value_cache = listed("keys"), listed("values")


def minicons(model, tokenizer):
    """Word surprisal on one tokenization, with its correction for the boundary."""
    from minicons.scorer import IncrementalLMScorer

    scorer = IncrementalLMScorer(model, "cpu", tokenizer=tokenizer)

    def score(text: str) -> np.ndarray:
        options = {"bos_token": True, "bow_correction": True, "surprisal": True, "base_two": True}
        (tokens,) = scorer.token_score(text, decode=False, **options)
        bits = []
        for name, value in tokens[1:]:
            bits += [0.0] * (name.startswith("Ġ") or not bits)
            bits[-1] += value
        return np.array(bits)

    return score


def character_beam(model, tokenizer, width: int):
    from transduction.lm.character_beam import CharacterBeam
    from transduction.lm.huggingface_lm import HfTokenizerVocab, HuggingFaceLM

    spellings = dict(enumerate(HfTokenizerVocab(tokenizer).decode))
    beam = CharacterBeam(HuggingFaceLM(tokenizer, model), spellings, width, extend_threshold=1e-3)

    def score(text: str) -> np.ndarray:
        state, logs = beam.initial(), []
        for byte in text.encode():
            logs.append(state.logp_next[byte])
            if logs[-1] == -math.inf:  # its beam has died
                return np.full(len(text.encode()), math.inf)
            state = state >> byte
            beam.trace.clear()  # it would keep every state's cache
        return -np.array(logs) / math.log(2)

    return score


UNITS = {"byte": byte_bits, "step": step_bits, "word": word_bits}
REFERENCES = {
    "byte": ("bytes", byte_bits),
    "step": ("bytes", byte_bits),
    "word": ("words", word_bits),
}
PEERS = "minicons", "transduction", "byte_sampling"


def main(scratch: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*")
    parser.add_argument("--bytes", type=int, default=1000, help="of one paragraph from each file")
    parser.add_argument("--beams", type=int, nargs="+", default=[8])
    parser.add_argument("--references", type=Path, default=scratch, help="a folder to keep them")
    parser.add_argument("--unit", action="append", choices=UNITS, help="run only these")
    arguments = parser.parse_args()
    texts = [text for path in arguments.files for text in choose(path, 1)] or [PARAGRAPH]
    texts = [text.encode()[: arguments.bytes + 1].rsplit(b" ", 1)[0].decode() for text in texts]

    lm = fstlm.load(MODEL, device="cpu")
    model, tokenizer = stock(MODEL), pipeline_of(lm).source.tokenizer.original
    tools = {
        (f"fstlm, {threshold:g}", unit): partial(ours, lm, threshold, score)
        for unit, score in UNITS.items()
        for threshold in (FAST, 1e-3, 3e-4)
    }
    if find_spec("minicons"):
        tools["minicons", "word"] = minicons(model, tokenizer)
    if find_spec("transduction"):
        for width in arguments.beams:
            tools[f"CharacterBeam, K={width}", "step"] = character_beam(model, tokenizer, width)
    if find_spec("byte_sampling"):
        tools["ByteSampler", "step"] = byte_sampler(model, tokenizer)
    tools = {key: score for key, score in tools.items() if key[1] in (arguments.unit or UNITS)}
    for name in filter(lambda name: not find_spec(name), PEERS):
        print(f"{name} is not installed, and is left out", file=sys.stderr)

    wide = {
        (unit, text): reference(lm, *REFERENCES[unit], text, 1e-5, arguments.references)
        for unit in arguments.unit or UNITS
        for text in texts
    }
    rows, calls, source = [], [], pipeline_of(lm).source
    for network in model, source.model:
        network.register_forward_hook(lambda *_: calls.append(1))
    for (tool, unit), score in tools.items():
        score("Not timed.")
        for text in texts:
            passes = len(calls)
            bits, seconds = timed(partial(score, text))
            passes = (len(calls) - passes) / len(source.tokenize(text.encode()))
            error = np.abs(bits - wide[unit, text]).mean()
            rows.append((unit, tool, len(text.encode()), seconds, passes, error))
            print(*rows[-1], sep="\t", flush=True)
    table = pd.DataFrame(
        rows, columns=["unit", "tool", "bytes", "seconds", "passes a token", "error, bits"]
    )
    table = table.groupby(["unit", "tool"]).mean()
    table["bytes a second"] = table["bytes"] / table["seconds"]
    print(table.to_string(float_format="{:.4g}".format))


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        main(Path(temporary))
