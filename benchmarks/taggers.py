"""The text-normalisation taggers of the package wetext, alone and behind GPT-2.

python benchmarks/taggers.py ENGLISH CHINESE

Each file is running text. Half of the sentences come from it, and half from templates of numbers.
"""

import argparse
import math
import re
from functools import partial

import pynini
import torch
from common import MODEL, read_paragraphs, stock, timed

import fstlm
from fstlm.inference.settings import Settings
from fstlm.model import pipeline_of
from tests.automata.test_taggers import cost, sentences, tagger

SENTENCES = 500
SIZE = {"en": 900, "zh": 450}  # bytes, which GPT-2 reads as about 200 and 300 tokens
WIDE = 1e-5


def agreement(language: str, f: fstlm.Transducer, paragraphs: list[str]) -> str:
    found = [x.strip() for text in paragraphs for x in re.split(r"(?<=\. )|(?<=[。;,])", text)]
    found = [x for x in dict.fromkeys(found) if 10 < len(x.encode()) < 400]
    texts = found[:: max(2 * len(found) // SENTENCES, 1)][: SENTENCES // 2]
    texts += sentences(language, SENTENCES - len(texts))
    fst, same, rejected = tagger(language).copy().arcsort("ilabel"), 0, 0
    for text in texts:
        lattice, outputs = pynini.escape(text) @ fst, f.outputs(text)
        if not outputs:
            rejected += lattice.num_states() == 0
            continue
        ours = lattice @ pynini.escape(outputs[0].decode())
        same += math.isclose(cost(ours), cost(lattice), rel_tol=2e-6)  # Pynini's are float32
    return f"{same} of {len(texts)} sentences cost as in shortestpath; both reject {rejected}"


def choose(paragraphs: list[str], size: int, count: int) -> list[str]:
    text = " ".join(x for x in paragraphs if len(x) > 20).encode()
    starts = range(size, len(text) - size, (len(text) - 2 * size) // count + 1)
    return [text[at : at + size].decode(errors="ignore").strip() for at in starts]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs=2)
    parser.add_argument("--count", type=int, default=4, help="paragraphs from each file")
    arguments = parser.parse_args()
    lm = fstlm.load(MODEL, device="cpu")
    source, baseline = pipeline_of(lm).source, stock(MODEL)
    lm.score("Imports and first calls are not timed.")

    for language, path in zip(SIZE, arguments.files, strict=True):
        fst, paragraphs = tagger(language), read_paragraphs(path)
        f, wrapping = timed(lambda fst=fst: fstlm.Transducer(fst).cheapest())
        model, composing = timed(lambda f=f: lm >> f.make_total())
        print(f"{language}: wrapped in {wrapping:.2f} s, after the model in {composing:.2f} s more")
        print(f"    {agreement(language, f, paragraphs)}", flush=True)
        texts, found = choose(paragraphs, SIZE[language], arguments.count), []
        for text in texts:  # the first also pays for laying out the machine
            tokens = source.tokenize(text.encode())
            ids = torch.tensor([[source.tokenizer.bos, *(source.tokenizer.ids[t] for t in tokens)]])
            with torch.inference_mode():
                unit = min(timed(partial(baseline, ids))[1] for _ in range(3))
            source.forget()
            table, seconds = timed(partial(model.score, text))
            found.append((len(tokens), seconds / unit, table.logprob_nats[0]))
        wide = fstlm.LanguageModel(pipeline_of(model), Settings(WIDE))
        for text, (tokens, passes, logprob) in zip(texts, found, strict=True):
            error = (logprob - wide.score(text).logprob_nats[0]) / math.log(2)
            print(f"    {tokens} tokens: {passes:.1f} passes, error {error:+.2f} bits", flush=True)


if __name__ == "__main__":
    main()
