"""Writes tradeoff.md: divergence against throughput over thresholds, in three domains.

python benchmarks/tradeoff.py wiki.valid.raw ecol.heg.fasta styp2.heg.fasta
"""

import argparse
import platform
import re
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch
from Bio import SeqIO
from common import MODEL, timed
from paragraphs import choose

import fstlm
from fstlm import grammars
from fstlm.inference.settings import DEFAULT_THRESHOLD, Settings
from fstlm.model import pipeline_of

THRESHOLDS = (0.1, 0.03, 0.01, 0.003, 0.001, 0.0003, 0.0001)
REFERENCE = 1e-5
TEXTS, BYTES, RESIDUES = 2, 300, 50
PUBLISHED = 1e-5, 1e-3

PAGE = """\
# Accuracy against speed

![Jensen-Shannon divergence against symbols a second](tradeoff.svg)

Each point is a `threshold`, and the ringed one is the default. The band is the range of
divergences in "Transducing Language Models" (Snæbjarnarson et al.), which reports 0.2 to 80 symbols
a second on a GPU, with other models and texts.

{table}

## Method

    OMP_NUM_THREADS={threads} python benchmarks/tradeoff.py wiki.valid.raw \\
        ecol.heg.fasta styp2.heg.fasta

That command writes this page and its plot. [The index](README.md#data) names the data.

- The divergence is between two distributions of the next symbol, in nats, averaged over positions:
  that at the threshold, and that at {reference:g}, which is itself an estimate.
- Throughput is that of `LanguageModel.profile`, which gives the whole distribution at every
  position of a known output, from cold caches. Scoring only the output's own symbols is faster.
- Bytes and Treebank units come from GPT-2 small, on the first {bytes} bytes of {texts} evenly
  spaced WikiText paragraphs.
- Amino acids come from the two-layer model with BPE tokens that the command first trains, on the
  first {residues} residues of {texts} evenly spaced genes, which are not held out.
- The machine was {machine}, with no GPU.
"""


def divergence(first: pd.DataFrame, second: pd.DataFrame) -> np.ndarray:
    """Jensen-Shannon, in nats, for each row."""
    columns = list(dict.fromkeys([*first.columns, *second.columns]))
    p, q = (table.reindex(columns=columns, fill_value=0.0).to_numpy() for table in (first, second))
    mean = np.maximum((p + q) / 2, 1e-300)
    return sum((x * np.log(np.maximum(x, 1e-300) / mean)).sum(1) for x in (p, q)) / 2


def measure(lm: fstlm.LanguageModel, outputs: list[bytes]) -> pd.DataFrame:
    def profiles(threshold: float) -> list[pd.DataFrame]:
        pipeline_of(lm).source.forget()
        return list(map(fstlm.LanguageModel(pipeline_of(lm), Settings(threshold)).profile, outputs))

    reference, rows = profiles(REFERENCE), []
    for threshold in THRESHOLDS:
        found, seconds = timed(lambda: profiles(threshold))  # noqa: B023
        divergences = np.concatenate(list(map(divergence, found, reference)))
        rows.append((threshold, len(divergences) / seconds, divergences.mean()))
        print(*rows[-1], flush=True)
    return pd.DataFrame(rows, columns=["threshold", "speed", "divergence"])


def plot(domains: dict[str, pd.DataFrame], path: Path) -> None:
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "fstlm"}
    figure, axes = plt.subplots(figsize=(7, 4.5), layout="constrained")
    axes.axhspan(*PUBLISHED, color="0.92", label="Published divergences")
    for (name, table), marker in zip(domains.items(), "os^", strict=True):
        (line,) = axes.loglog(table.speed, table.divergence, marker=marker, label=name)
        default = table[table.threshold == DEFAULT_THRESHOLD]
        axes.scatter(default.speed, default.divergence, 180, "none", edgecolors=line.get_color())
        for row in table.iloc[[0, -1]].itertuples():
            point = row.speed, row.divergence
            axes.annotate(f"{row.threshold:g}", point, (7, -3), textcoords="offset points", size=8)
    axes.set(xlabel="Symbols a second", ylabel="Jensen-Shannon divergence (nats)")
    axes.legend(frameon=False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def tabulate(domains: dict[str, pd.DataFrame]) -> str:
    rows = [["Threshold", *domains], ["---"] * (len(domains) + 1)]
    for i, threshold in enumerate(THRESHOLDS):
        cells = (f"{t.divergence[i]:.1e} at {t.speed[i]:.0f}/s" for t in domains.values())
        rows.append([f"{threshold:g}", *cells])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def processor() -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return found[1] if found else platform.processor()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wikitext")
    parser.add_argument("genes", nargs="+", help="FASTA files of coding DNA")
    parser.add_argument("-o", "--output", type=Path, default=Path(__file__).parent)
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "the search dropped")  # as coarse thresholds do

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / "model"
        train = Path(__file__).with_name("train_dna.py")
        subprocess.check_call([sys.executable, train, *arguments.genes, "-o", folder])
        proteins = fstlm.load(folder) >> grammars.translate()
    genes = [str(record.seq) for record in SeqIO.parse(arguments.genes[0], "fasta")]
    genes = [gene[: 3 * RESIDUES] for gene in genes[:: len(genes) // TEXTS][:TEXTS]]
    texts = [text.encode()[:BYTES] for text in choose(arguments.wikitext, TEXTS)]
    gpt2 = fstlm.load(MODEL)
    jobs = {
        "Bytes": (gpt2, texts),
        "Treebank": (gpt2 >> grammars.treebank(), texts),
        "Amino acids": (proteins, genes),
    }
    domains = {name: measure(lm, list(map(lm.transform, raw))) for name, (lm, raw) in jobs.items()}

    plot(domains, arguments.output / "tradeoff.svg")
    page = PAGE.format(
        table=tabulate(domains),
        reference=REFERENCE,
        texts=TEXTS,
        bytes=BYTES,
        residues=RESIDUES,
        machine=processor(),
        threads=torch.get_num_threads(),
    )
    (arguments.output / "tradeoff.md").write_text(page, "utf-8")


if __name__ == "__main__":
    main()
