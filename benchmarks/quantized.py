"""A GGUF file and its quantized forms: error against transformers, and time against llama.cpp.

    OMP_NUM_THREADS=1 python benchmarks/quantized.py MODEL.gguf FILE ... [--count 2]

MODEL.gguf is the unquantized file that llama.cpp's convert_hf_to_gguf.py makes of `--model`. The
unit of time is llama.cpp's own pass over a paragraph's tokens, at its default settings, with the
logits after each token.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

import llama_cpp
import numpy as np
import torch
from common import timed
from paragraphs import choose

import fstlm
from fstlm.model import pipeline_of

KINDS = "Q8_0", "Q4_K_M", "Q4_0"


def quantized(path: Path, kind: str, folder: str) -> Path:
    options, small = llama_cpp.llama_model_quantize_default_params(), Path(folder, f"{kind}.gguf")
    options.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind}")
    if llama_cpp.llama_model_quantize(bytes(path), bytes(small), options):
        raise SystemExit(f"llama.cpp cannot quantize {path}")
    return small


def plain_seconds(model: llama_cpp.Llama, ids: list[int]) -> float:
    """Without the copy that `Llama.eval` makes of the logits."""
    batch = model._batch
    batch.set_batch(ids, 0, logits_all=True)

    def run() -> None:
        model._ctx.kv_cache_clear()
        model._ctx.decode(batch)

    return statistics.median(timed(run)[1] for _ in range(3))


def measure(path: Path, texts: list[str], expected: np.ndarray) -> str:
    lm, threads = fstlm.load(path, device="cpu"), torch.get_num_threads()
    own = llama_cpp.Llama(str(path), n_threads=threads, n_threads_batch=threads, verbose=False)
    source, bits, ours, theirs = pipeline_of(lm).source, [], 0.0, 0.0
    lm.surprisal("Imports and first calls are not timed.")
    for text in texts:
        table, seconds = timed(lambda text=text: lm.surprisal(text))
        bits += list(table.surprisal_bits)
        ours += seconds
        theirs += plain_seconds(own, [source.tokenizer.bos, *source.tokenizer.encode(text)])
    errors, speed = np.abs(bits - expected), len("".join(texts).encode()) / ours
    cells = f"{errors.mean():.2g} | {errors.max():.2g} | {ours / theirs:.1f} | {speed:.0f}"
    return f"| {source.placement()[1]} | {cells} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gguf", type=Path)
    parser.add_argument("files", nargs="+")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--count", type=int, default=2, help="paragraphs from each file")
    arguments = parser.parse_args()
    texts = [text for path in arguments.files for text in choose(path, arguments.count)]
    expected = fstlm.load(arguments.model, device="cpu").surprisal(texts).surprisal_bits.to_numpy()
    print("| Weights | Mean error | Worst word | llama.cpp's passes | Bytes a second |")
    print(measure(arguments.gguf, texts, expected), flush=True)
    with tempfile.TemporaryDirectory() as folder:
        for kind in KINDS:
            print(measure(quantized(arguments.gguf, kind, folder), texts, expected), flush=True)


if __name__ == "__main__":
    main()
