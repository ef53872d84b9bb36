"""Speed and error beside minicons and transduction's CharacterBeam, where they can be imported.

python benchmarks/peers.py [FILE ...]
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


def main(scratch: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*")
    parser.add_argument("--bytes", type=int, default=1000, help="of one paragraph from each file")
    parser.add_argument("--beams", type=int, nargs="+", default=[2, 8])
    parser.add_argument("--references", type=Path, default=scratch, help="a folder to keep them")
    arguments = parser.parse_args()
    texts = [text for path in arguments.files for text in choose(path, 1)] or [PARAGRAPH]
    texts = [text.encode()[: arguments.bytes + 1].rsplit(b" ", 1)[0].decode() for text in texts]

    lm = fstlm.load(MODEL, device="cpu")
    model, tokenizer = stock(MODEL), pipeline_of(lm).source.tokenizer.original
    units = {"byte": byte_bits, "word": word_bits}
    tools = {
        (f"fstlm, {threshold:g}", unit): partial(ours, lm, threshold, score)
        for unit, score in units.items()
        for threshold in (FAST, 1e-3, 3e-4)
    }
    if find_spec("minicons"):
        tools["minicons", "word"] = minicons(model, tokenizer)
    if find_spec("transduction"):
        for width in arguments.beams:
            tools[f"CharacterBeam, K={width}", "byte"] = character_beam(model, tokenizer, width)
    for name in filter(lambda name: not find_spec(name), ("minicons", "transduction")):
        print(f"{name} is not installed, and is left out", file=sys.stderr)

    wide = {
        (unit, text): reference(lm, f"{unit}s", units[unit], text, 1e-5, arguments.references)
        for unit in units
        for text in texts
    }
    rows = []
    for (tool, unit), score in tools.items():
        score("Not timed.")
        for text in texts:
            bits, seconds = timed(partial(score, text))
            error = np.abs(bits - wide[unit, text]).mean()
            rows.append((unit, tool, len(text.encode()), seconds, error))
            print(*rows[-1], sep="\t", flush=True)
    table = pd.DataFrame(rows, columns=["unit", "tool", "bytes", "seconds", "error, bits"])
    table = table.groupby(["unit", "tool"]).mean()
    table["bytes a second"] = table["bytes"] / table["seconds"]
    print(table.to_string(float_format="{:.4g}".format))


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        main(Path(temporary))
