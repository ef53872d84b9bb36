"""How far half precision moves each word's surprisal from its value in float32.

python benchmarks/precision.py FILE ... [--bytes 400] [--device cpu]
"""

import argparse

import numpy as np
from paragraphs import choose

import fstlm

NAMES = ["openai-community/gpt2", "EleutherAI/pythia-160m", "HuggingFaceTB/SmolLM2-135M"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+")
    parser.add_argument("--bytes", type=int, default=400, help="of a paragraph from each file")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    texts = [choose(path, 1)[0][: arguments.bytes].rsplit(" ", 1)[0] for path in arguments.files]
    print("| Model | float16: mean, worst word | bfloat16 |")
    for name in NAMES:
        exact, *halves = (
            fstlm.load(name, device=arguments.device, dtype=dtype).surprisal(texts).surprisal_bits
            for dtype in ("float32", "float16", "bfloat16")
        )
        errors = (np.abs(half - exact) for half in halves)
        cells = (f"{error.mean():.2g}, {error.max():.2g}" for error in errors)
        print(f"| {name} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
