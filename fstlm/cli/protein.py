"""Print the surprisal of proteins under a model of DNA, summed over synonymous codons."""

import argparse
import math
import re
import warnings
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

import fstlm
from fstlm import Error, LanguageModel, Transducer, grammars
from fstlm.corpus.fasta import Record, read_fasta
from fstlm.corpus.tables import check_destination, write_tsv
from fstlm.inference.settings import DEFAULT_THRESHOLD, Settings
from fstlm.strings import as_bytes, decode

if TYPE_CHECKING:
    import pandas as pd

_BASES = "ACGTUN"
_DNA_SHARE = 0.9  # about 0.3 of a protein's letters are also those of bases
_TELLING_LENGTH = 20  # a shorter peptide, such as GATTACA, may have only those by chance
_SAMPLES = 4

_UNSCORABLE = re.compile(r"[^ACDEFGHIKLMNPQRSTVWY*]")
_MEANINGS = {
    "X": "stands for any residue",
    "B": "stands for D or N",
    "Z": "stands for E or Q",
    "J": "stands for I or L",
    "U": "is selenocysteine and has no codon of its own",
    "O": "is pyrrolysine and has no codon of its own",
    "-": "is a gap",
    ".": "is a gap",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FASTA", help="amino-acid sequences; - for standard input")
    parser.add_argument(
        "--model",
        required=True,
        help="a model of DNA: a Hugging Face name or folder, or a folder from fstlm train",
    )
    parser.add_argument(
        "--per",
        choices=["residue", "sequence"],
        default="residue",
        help="what a row is (default: %(default)s)",
    )
    parser.add_argument(
        "--table", default="1", help="an NCBI genetic code's id or name (default: %(default)s)"
    )
    parser.add_argument(
        "--frame",
        type=int,
        default=1,
        help="1, 2 or 3: the base of the model's DNA that the first codon starts at (default: 1)",
    )
    parser.add_argument(
        "--alternative-starts",
        action="store_true",
        help="read any start codon of the table as M if it comes first",
    )
    parser.add_argument(
        "--add-stop", action="store_true", help="score a * after each sequence that ends in none"
    )
    parser.add_argument(
        "--skip-unscorable",
        action="store_true",
        help="leave out records with X, B, Z, J, U, O or a gap, with a warning",
    )
    parser.add_argument(
        "--amino-acids", action="store_true", help="score sequences even if they look like DNA"
    )
    parser.add_argument(
        "--threshold",
        type=float,
        default=DEFAULT_THRESHOLD,
        help="lower is more accurate, and slower (default: %(default)s)",
    )
    parser.add_argument(
        "--seed", type=int, help="search at random, so that a sequence's probability is unbiased"
    )
    parser.add_argument(
        "-o", "--output", metavar="OUT", help="write the TSV here, not to standard output"
    )


def run(arguments: argparse.Namespace) -> None:
    from tqdm.auto import tqdm

    # Whatever can be refused is refused before the model is loaded.
    Settings().override(arguments.threshold, None, arguments.seed)
    translate = grammars.translate(
        arguments.table, frame=arguments.frame, alternative_starts=arguments.alternative_starts
    )
    if arguments.output is not None:
        check_destination(arguments.output, [arguments.file])
    path, records = arguments.file, read_fasta(arguments.file)
    if not arguments.amino_acids:
        _refuse_dna(records, path)
    records = _scorable(records, path, skip=arguments.skip_unscorable)
    if arguments.add_stop:
        records = [r._replace(sequence=r.sequence.removesuffix("*") + "*") for r in records]
    _require_stop_codons(translate, records, path)

    dna = fstlm.load(arguments.model, threshold=arguments.threshold, seed=arguments.seed)
    _require_dna(dna, arguments.model)
    sequences = [record.sequence for record in records]
    bits = []
    with tqdm(total=sum(map(len, sequences)), unit="residue") as bar:
        for logprobs in _score(dna >> translate, sequences):
            bits.append(0.0 - logprobs / math.log(2))  # a plain minus would print -0.000000
            bar.update(len(logprobs))
    _warn_of_zeros(records, bits, path)
    tabulate = _by_residue if arguments.per == "residue" else _by_sequence
    write_tsv(tabulate(records, bits), arguments.output)


def _score(proteins: LanguageModel, sequences: Sequence[str]) -> Iterator[NDArray[np.float64]]:
    """Each residue's log probability given those before it, a sequence at a time."""
    return map(proteins.symbol_logprobs, sequences)


def _looks_like_dna(letters: str) -> bool:
    letters = re.sub(r"[\s.-]", "", letters).upper()
    return bool(letters) and sum(map(letters.count, _BASES)) >= _DNA_SHARE * len(letters)


def _refuse_dna(records: Sequence[Record], path: str) -> None:
    suspects = [record for record in records if _looks_like_dna(record.sequence)]
    if len(suspects) < len(records):
        suspects = [record for record in suspects if len(record.sequence) >= _TELLING_LENGTH]
    if suspects:
        raise Error(
            f"{suspects[0].describe(path)} looks like DNA or RNA, and this command reads proteins; "
            "translate it first, or pass --amino-acids if it is one"
        )


def _scorable(records: Sequence[Record], path: str, *, skip: bool) -> list[Record]:
    """The grammar writes X, B, Z and J too, but for ambiguous DNA, which is another event."""
    kept, faults = [], []
    for record in records:
        if found := _UNSCORABLE.search(record.sequence):
            faults.append(
                f"{record.describe(path)} has {found[0]!r} at position {found.end()}, which "
                f"{_MEANINGS[found[0]]}"
            )
        else:
            kept.append(record)
    if faults and not (skip and kept):
        way_out = ", or pass --skip-unscorable to leave such records out" if kept else ""
        raise Error(
            f"{faults[0]}; only the 20 standard residues and * can be scored, so edit the "
            f"sequence{way_out}"
        )
    if faults:
        warnings.warn(
            f"left out {len(faults):,} of {len(records):,} records; for one, {faults[0]}",
            stacklevel=1,
        )
    return kept


def _require_stop_codons(translate: Transducer, records: Sequence[Record], path: str) -> None:
    stopped = next((record for record in records if "*" in record.sequence), None)
    if stopped and ord("*") not in translate._whole.output_labels():
        raise Error(
            f"{stopped.describe(path)} has a stop at position {stopped.sequence.index('*') + 1}, "
            "but this table's stop codons are all read as amino acids; remove the *, and do not "
            "pass --add-stop"
        )


def _require_dna(lm: LanguageModel, name: str) -> None:
    """Judges by samples, since a model of prose or of proteins has the bases' letters too."""
    samples = [
        decode(as_bytes(lm.sample(seed=seed, max_symbols=_TELLING_LENGTH)))
        for seed in range(_SAMPLES)
    ]
    written = [sample for sample in samples if sample.strip()]
    others = [sample for sample in written if not _looks_like_dna(sample)]
    if 2 * len(others) > len(written):
        raise Error(
            f"{name!r} is no model of DNA: it writes text such as {others[0]!r}; give a model of "
            "coding sequences, or make one with fstlm train ngram GENES.fasta"
        )


def _warn_of_zeros(
    records: Sequence[Record], bits: Sequence[NDArray[np.float64]], path: str
) -> None:
    impossible = [(r, row) for r, row in zip(records, bits, strict=True) if np.isinf(row[-1])]
    if impossible:
        record, row = impossible[0]
        warnings.warn(
            f"no DNA of the model's was found for {len(impossible):,} of {len(records):,} records; "
            f"for one, {record.describe(path)} has inf from position {np.isinf(row).argmax() + 1}",
            stacklevel=1,
        )


def _by_residue(records: Sequence[Record], bits: Sequence[NDArray[np.float64]]) -> "pd.DataFrame":
    import pandas as pd

    lengths = [len(record.sequence) for record in records]
    return pd.DataFrame(
        {
            "record_id": np.repeat([record.number for record in records], lengths),
            "name": np.repeat(np.array([record.id for record in records], object), lengths),
            "position": np.concatenate([np.arange(1, length + 1) for length in lengths]),
            "residue": [residue for record in records for residue in record.sequence],
            "surprisal_bits": np.concatenate(bits),
        }
    )


def _by_sequence(records: Sequence[Record], bits: Sequence[NDArray[np.float64]]) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(
        {
            "record_id": [record.number for record in records],
            "name": [record.id for record in records],
            "length": [len(row) for row in bits],
            "surprisal_bits": [row.sum() for row in bits],
            "bits_per_residue": [row.mean() for row in bits],
        }
    )
