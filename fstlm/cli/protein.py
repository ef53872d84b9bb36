"""Print the surprisal of proteins under a model of DNA, summed over synonymous codons.

It reads proteins from a FASTA file. The model's texts must start where a gene starts; `fstlm train
ngram` can make such a model. The columns are `record_id` (from 0), `name` (the header's first
word), and then:

- For each residue: `position` (from 1), `residue` and `surprisal_bits`.
- With --per sequence: `length` (counting each `*`), `surprisal_bits` and `bits_per_residue`.

A residue's surprisal is -log2 of its probability given the residues before it. A `*` is a stop
codon, wherever it is, and has its own row. The end of the model's text is not scored, since DNA
continues after a gene. So a sequence's total covers every translation that starts with it, and a
final `*` makes that the complete protein. If the model can write no codon for a residue, the values
are inf from there on, with a warning.
"""

import argparse
import math
import re
import warnings
from collections.abc import Sequence
from itertools import chain
from typing import TYPE_CHECKING

from fstlm import Error, LanguageModel, Transducer, grammars
from fstlm.automata.transducer import core_of
from fstlm.cli.model import (
    add_model_arguments,
    add_result_arguments,
    check_settings,
    chosen_model,
    model_files,
    model_record,
)
from fstlm.cli.outputs import check_output
from fstlm.corpus.fasta import Record, read_fasta
from fstlm.corpus.tables import write_frame
from fstlm.inference.averaging import Job, Runs, plan_runs, run_jobs
from fstlm.inference.refinement import Row
from fstlm.inference.target import Target
from fstlm.model import pipeline_of, settings_of
from fstlm.scoring.measures import source_record
from fstlm.scoring.surprisal import OnProgress
from fstlm.scoring.texts import REPORT, in_bits
from fstlm.strings import as_bytes, decode

if TYPE_CHECKING:
    import pandas as pd

_BASES = "ACGTUN"
_DNA_SHARE = 0.9  # about 0.3 of a protein's letters are also those of bases
_MIN_DNA_LENGTH = 20  # a shorter peptide, such as GATTACA, may look like DNA by chance
_SAMPLES = 4
_COLUMNS = {
    "residue": ("position", "residue", "surprisal_bits"),
    "sequence": ("length", "surprisal_bits", "bits_per_residue"),
}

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
_EPILOG = """
The file may be gzipped. Case, line wrapping, whitespace and lines that start with `;` are ignored,
and names may be empty or repeated. It refuses:

- Text before the first header, a record with no sequence, or a character that is not a residue.
- X, B, Z, J, U, O, `-` and `.`, none of which has a codon of its own.
- DNA or RNA: a record whose letters are at least 90% ACGTUN, if it has 20 or more or if all records
  are like that.
- A `*`, if the genetic code never writes one.
- A model of something other than DNA, judged by four short samples from it.
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _EPILOG
    parser.add_argument(
        "file", metavar="FASTA", help="a FASTA file of amino-acid sequences; - is standard input"
    )
    parser.add_argument(
        "--per",
        choices=_COLUMNS,
        default="residue",
        help="write a row for each residue, or for each sequence (default: %(default)s)",
    )
    parser.add_argument(
        "--table",
        default="1",
        help="the id or a name of one of NCBI's genetic codes (default: %(default)s, the standard "
        "code)",
    )
    parser.add_argument(
        "--frame",
        type=int,
        default=1,
        help="the base of the model's DNA at which the first codon starts: 1, 2 or 3 (default: "
        "%(default)s)",
    )
    parser.add_argument(
        "--alternative-starts",
        action="store_true",
        help="read the first codon as M if it is any start codon of the genetic code",
    )
    parser.add_argument(
        "--add-stop",
        action="store_true",
        help="score a stop (`*`) after each sequence that does not end in one",
    )
    parser.add_argument(
        "--skip-unscorable",
        action="store_true",
        help="leave out the records that have X, B, Z, J, U, O or a gap, with a warning",
    )
    parser.add_argument(
        "--amino-acids", action="store_true", help="score sequences even if they look like DNA"
    )
    parser.add_argument(
        "--coding-sequence",
        action="store_true",
        help="add the likeliest DNA for each protein, as the column `codon`, or `coding_sequence` "
        "with --per sequence. It is exact for an n-gram model, and comes from a beam search for a "
        "network",
    )
    add_model_arguments(parser, default=None)
    add_result_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    # Whatever can be refused is refused before the model is loaded.
    check_settings(arguments)
    translate = grammars.translate(
        arguments.table, frame=arguments.frame, alternative_starts=arguments.alternative_starts
    )
    check_output(arguments.output, [arguments.file, *model_files(arguments)])
    path, records = arguments.file, read_fasta(arguments.file)
    if not arguments.amino_acids:
        _refuse_dna(records, path)
    records = _scorable(records, path, skip=arguments.skip_unscorable)
    if arguments.add_stop:
        records = [r._replace(sequence=r.sequence.removesuffix("*") + "*") for r in records]
    _require_stop_codons(translate, records, path)

    dna = chosen_model(arguments)
    _require_dna(dna, arguments.model)
    proteins = dna >> translate
    found = _score(proteins, records, arguments)
    _warn_of_zeros(records, found, path)
    table = _table(records, found, arguments.per)
    if arguments.max_error is not None:
        errors = (runs.errors(_rows(runs.target.length, arguments.per)) for runs in found)
        table["error_bits"] = [error / math.log(2) for error in chain.from_iterable(errors)]
    if arguments.coding_sequence:
        genes = [_codons(proteins, *pair) for pair in zip(records, found, strict=True)]
        if arguments.per == "residue":
            table["codon"] = list(chain.from_iterable(genes))
        else:
            table["coding_sequence"] = list(map("".join, genes))
    reported = arguments.quality or arguments.seeds
    options = ("table", "frame", "alternative_starts", "add_stop")
    record = model_record(arguments) | source_record(pipeline_of(dna)) | {"input": path}
    record |= {name: getattr(arguments, name) for name in options}
    write_frame(table if reported else table.drop(columns=REPORT), arguments.output, record)


def _score(
    proteins: LanguageModel, records: Sequence[Record], arguments: argparse.Namespace
) -> list[Runs]:
    from tqdm.auto import tqdm

    runs = plan_runs(settings_of(proteins), arguments.seeds, arguments.max_error)
    with tqdm(total=sum(len(record.sequence) for record in records), unit="residue") as bar:

        def job(record: Record) -> Job:
            length, label = len(record.sequence), record.describe(arguments.file)
            target, progress = (
                Target(as_bytes(record.sequence)),
                OnProgress(length, length, bar.update),
            )
            return Job(target, None, progress.reach, label=label, rows=_rows(length, arguments.per))

        return list(run_jobs(pipeline_of(proteins), runs, map(job, records)))


def _rows(length: int, per: str) -> list[Row]:
    """Returns the span of residues that each row of a sequence covers."""
    return [Row(at, at + 1) for at in range(length)] if per == "residue" else [Row(0, length)]


def _codons(proteins: LanguageModel, record: Record, found: Runs) -> list[str]:
    """Returns the codons of a protein's likeliest DNA, or empty strings if it is impossible."""
    length = len(record.sequence)
    if found.reach < length:
        return [""] * length
    bases = "".join(proteins.top_sources(record.sequence, 1).source[0].split())[-3 * length :]
    return [bases[start : start + 3] for start in range(0, len(bases), 3)]


def _looks_like_dna(letters: str) -> bool:
    letters = re.sub(r"[\s.-]", "", letters).upper()
    return bool(letters) and sum(map(letters.count, _BASES)) >= _DNA_SHARE * len(letters)


def _refuse_dna(records: Sequence[Record], path: str) -> None:
    suspects = [record for record in records if _looks_like_dna(record.sequence)]
    if len(suspects) < len(records):
        suspects = [record for record in suspects if len(record.sequence) >= _MIN_DNA_LENGTH]
    if suspects:
        raise Error(
            f"{suspects[0].describe(path)} looks like DNA or RNA, and this command reads proteins; "
            "translate it first, or pass --amino-acids if it is one"
        )


def _scorable(records: Sequence[Record], path: str, *, skip: bool) -> list[Record]:
    """Refuses or skips the records with a letter that has no codon of its own.

    The grammar does write X, B, Z and J, but only for ambiguous DNA, which is a different event.
    """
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
    if stopped and ord("*") not in core_of(translate).whole.output_labels():
        raise Error(
            f"{stopped.describe(path)} has a stop at position {stopped.sequence.index('*') + 1}, "
            "but this table's stop codons are all read as amino acids; remove the *, and do not "
            "pass --add-stop"
        )


def _require_dna(lm: LanguageModel, name: str) -> None:
    """Judges a model by its samples, since one of prose or proteins also has the letters ACGT."""
    samples = [
        decode(as_bytes(lm.sample(seed=seed, max_symbols=_MIN_DNA_LENGTH)))
        for seed in range(_SAMPLES)
    ]
    written = [sample for sample in samples if sample.strip()]
    others = [sample for sample in written if not _looks_like_dna(sample)]
    if 2 * len(others) > len(written):
        raise Error(
            f"{name!r} is no model of DNA: it writes text such as {others[0]!r}; give a model of "
            "coding sequences, or make one with fstlm train ngram GENES.fasta"
        )


def _warn_of_zeros(records: Sequence[Record], found: Sequence[Runs], path: str) -> None:
    lost = [
        (r, runs) for r, runs in zip(records, found, strict=True) if runs.reach < len(r.sequence)
    ]
    if lost:
        record, runs = lost[0]
        warnings.warn(
            f"no DNA of the model's was found for {len(lost):,} of {len(records):,} records; "
            f"for one, {record.describe(path)} has inf from position {runs.reach + 1}",
            stacklevel=1,
        )


def _table(records: Sequence[Record], found: Sequence[Runs], per: str) -> "pd.DataFrame":
    import pandas as pd

    rows = []
    for record, runs in zip(records, found, strict=True):
        length = len(record.sequence)
        for start, end, _ in _rows(length, per):
            bits, *report = in_bits(runs.between(start, end))
            own = (
                (end, record.sequence[start], bits)
                if per == "residue"
                else (length, bits, bits / length)
            )
            rows.append((record.number, record.id, *own, *report))
    return pd.DataFrame(rows, columns=["record_id", "name", *_COLUMNS[per], *REPORT])
