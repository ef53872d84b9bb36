"""HiCI added to a pretrained model by the command, for a few steps; then its folder is scored.

    python benchmarks/hici_base.py wiki.valid.raw wiki.test.raw [--base NAME] [--steps 10]

Rows are four segments of 64 tokens. They would fit the base, so interpolation is asked for.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import torch
from common import read_paragraphs, timed

import fstlm
from fstlm import cli, grammars
from fstlm.neural.data import in_rows
from fstlm.neural.hici import HiCI
from fstlm.neural.tokenizers import encode_texts, ends
from fstlm.neural.training import held_out_loss, seeded

SEGMENT, LENGTH, ROWS = 64, 256, 3


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("trained")
    parser.add_argument("held_out")
    parser.add_argument("--base", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--steps", default="10")
    arguments = parser.parse_args()
    trained, held = (
        " ".join(filter(None, read_paragraphs(path)))
        for path in (arguments.trained, arguments.held_out)
    )

    def report(name, model):
        tokens = encode_texts(model.tokenizer, [held[:20_000]])[0][: ROWS * LENGTH]
        loss = held_out_loss(model, in_rows(tokens, ends(model.tokenizer)[0], LENGTH, 1))
        size = sum(weight.numel() for weight in model.parameters())
        print(f"{name}: {loss:.3f} nats a token, {size:,} parameters", flush=True)

    with seeded(0):
        alone = HiCI.from_base(arguments.base, segment=LENGTH, prefix="none", lora_rank=0)
    report("the base, with full attention", alone)
    with seeded(0):
        report("untrained", HiCI.from_base(arguments.base, segment=SEGMENT, interpolation=2))
    with tempfile.TemporaryDirectory() as scratch:
        corpus, sample, folder = (Path(scratch, name) for name in ("corpus", "sample", "model"))
        corpus.write_text(trained, "utf-8")
        sample.write_text(held[:100], "utf-8")
        command = ["train", "hici", corpus, "-o", folder, "--held-out", sample]
        command += ["--base", arguments.base, "--steps", arguments.steps]
        command += ["--segment", SEGMENT, "--length", LENGTH, "--interpolation", 2]
        status, seconds = timed(lambda: cli.main(list(map(str, command))))
        if status:
            sys.exit(status)
        model = HiCI.open(folder)
        report(f"after {arguments.steps} steps in {seconds:.0f} s", model)
        ids = encode_texts(model.tokenizer, [held[:20_000]])[0][: 2 * SEGMENT + 20]
        tokens = tuple(model.tokenizer.convert_ids_to_tokens(ids))
        cached = fstlm.load(folder, unit="token").prefix_logprob(tokens)
        with torch.no_grad():
            logits = model([[ends(model.tokenizer)[0], *ids[:-1]]])[0]
        whole = logits.log_softmax(1)[range(len(ids)), ids].sum().item()
        print(f"{len(ids)} tokens: {cached:.4f} as a source, {whole:.4f} in one pass")
        print((fstlm.load(folder) >> grammars.treebank()).surprisal(["The cat didn't sit."]))


if __name__ == "__main__":
    main()
