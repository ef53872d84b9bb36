"""What a pass costs by its rows: in transformers, and in fstlm given the model or its name.

python benchmarks/passes.py [--model NAME]
"""

import argparse
import statistics

import torch
from common import MODEL, stock, timed
from transformers import AutoTokenizer

import fstlm
from fstlm.model import pipeline_of


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MODEL)
    name = parser.parse_args().model
    models = (
        fstlm.load(stock(name), AutoTokenizer.from_pretrained(name)),
        fstlm.load(name, device="cpu"),
    )
    ways = stock(name), *(pipeline_of(lm).source.network for lm in models)

    @torch.inference_mode()
    def milliseconds(rows: int, model) -> float:
        return 1000 * timed(lambda: model(input_ids=torch.arange(rows)[None]))[1]

    print("rows\ttransformers, ms\tin memory, ms\tby name, ms")
    for rows in 1, 4, 8, 16, 64, 256:
        runs = [[milliseconds(rows, x) for x in ways] for _ in range(7)]
        print(rows, *(f"{statistics.median(x):.0f}" for x in zip(*runs, strict=True)), sep="\t")


if __name__ == "__main__":
    main()
