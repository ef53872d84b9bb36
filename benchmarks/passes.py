"""What a pass costs by its rows: as transformers runs it, and as fstlm does.

python benchmarks/passes.py [--model NAME]
"""

import argparse
import statistics

import torch
from common import MODEL, stock, timed

import fstlm
from fstlm.model import pipeline_of


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MODEL)
    name = parser.parse_args().model
    ways = stock(name), pipeline_of(fstlm.load(name, device="cpu")).source.pretrained.network

    @torch.inference_mode()
    def milliseconds(rows: int, model) -> float:
        return 1000 * timed(lambda: model(input_ids=torch.arange(rows)[None]))[1]

    print("rows\ttransformers, ms\tfstlm, ms")
    for rows in 1, 4, 16, 64, 256:
        runs = [[milliseconds(rows, x) for x in ways] for _ in range(7)]
        print(rows, *(f"{statistics.median(x):.0f}" for x in zip(*runs, strict=True)), sep="\t")


if __name__ == "__main__":
    main()
