"""Our GPT-2 surprisal against Pimentel and Meister's (2024), which uses one tokenization.

python benchmarks/natural_stories.py gpt2_surprisal_published.tsv
"""

import argparse
import math

import numpy as np
import torch
from common import MODEL, read_stories

import fstlm
from fstlm.model import pipeline_of

WORDS = 700  # later on, the two slide their windows differently


def one_tokenization(lm: fstlm.LanguageModel, text: str) -> np.ndarray:
    """Our definition of surprisal on the tokenizer's own path alone, from one plain pass."""
    source = pipeline_of(lm).source
    data, ids = source.vocabulary.data, source.tokenizer.ids
    tokens = source.tokenize(text.encode())
    with torch.inference_mode():
        logits = source.model(torch.tensor([[source.tokenizer.bos, *(ids[t] for t in tokens)]]))
    logp = logits.logits[0].log_softmax(-1)
    spaces = [i for i, spelling in zip(ids, data, strict=True) if spelling[:1] == b" "]
    blanks = [i for i, spelling in zip(ids, data, strict=True) if spelling[:1].isspace()]
    space = logp[:, spaces].logsumexp(-1).numpy()
    boundary = logp[:, blanks + source.tokenizer.eos].logsumexp(-1).numpy()
    space[0] = 0
    path = np.append(0, logp[range(len(tokens)), [ids[t] for t in tokens]].double().cumsum(0))
    starts = [i for i, token in enumerate(tokens) if i == 0 or data[token][:1] == b" "]
    ends = [*starts[1:], len(tokens)]
    return (path[starts] + space[starts] - path[ends] - boundary[ends]) / math.log(2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    table = read_stories(parser.parse_args().file).groupby("text_id").head(WORDS)
    texts = [" ".join(story.word) for _, story in table.groupby("text_id")]
    lm = fstlm.load(MODEL)
    table = table[["text_id", "word_id", "word"]].assign(
        next=table.word.shift(-1),
        published=table.surprisal / math.log(2),
        ours=lm.surprisal(texts).surprisal_bits.to_numpy(),
        one_path=np.concatenate([one_tokenization(lm, text) for text in texts]),
    )
    table["boundary"] = table.one_path - table.published  # whitespace other than a space counts
    table["summing"] = table.ours - table.one_path  # other tokenizations count
    table["difference"] = (table.ours - table.published).abs()
    print(f"{len(table)} words; median difference {table.difference.median():.5f} bits")
    print(f"correlation {table.ours.corr(table.published):.5f}")
    for cause in ("boundary", "summing"):
        print(f"{cause} moves {(table[cause].abs() > 0.1).sum()} words by over 0.1 bits")
    print(table.nlargest(15, "difference").to_string(index=False, float_format="{:.2f}".format))


if __name__ == "__main__":
    main()
