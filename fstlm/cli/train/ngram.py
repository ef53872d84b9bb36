"""Fit a Witten-Bell n-gram model of bytes to text, or of letters to FASTA.

In a text file, each line that is not blank is a text, without the whitespace around it. The
alphabet is every byte, so that the model can score any text. In FASTA, each record's sequence is a
text, in upper case, and the alphabet is the letters that occur. The command reports which format it
read, and refuses a file that is only partly FASTA unless --format is given.

DIR must be new, empty, or the folder of an earlier n-gram model. That model is replaced in one
step, so an interrupted run leaves it intact, and other files stay. Loading the folder needs no
torch.
"""

import argparse
import sys

from fstlm.corpus.fasta import is_fasta, parse_fasta, resembles_fasta
from fstlm.corpus.texts import read_lines
from fstlm.errors import Error
from fstlm.sources import ngram_folder
from fstlm.sources.fitting import MAX_ORDER, fit
from fstlm.storage import check_folder


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file",
        metavar="FILE",
        help="a file with a text on each line, or FASTA; - is standard input",
    )
    parser.add_argument(
        "--order",
        metavar="K",
        type=int,
        required=True,
        help=f"the length of the n-grams, from 1 to {MAX_ORDER}; 2 is a bigram model (required)",
    )
    parser.add_argument(
        "--format",
        choices=["text", "fasta"],
        help="how to read FILE (default: as FASTA if it starts with a `>` header, and otherwise "
        "as text)",
    )


def run(arguments: argparse.Namespace) -> None:
    if not 1 <= arguments.order <= MAX_ORDER:
        raise Error(f"--order={arguments.order} must be from 1 to {MAX_ORDER}")
    check_folder(arguments.output, ngram_folder.KIND)
    lines = read_lines(arguments.file)
    sequences = _sequences(lines, arguments.file, arguments.format)
    if sequences is None:
        texts = list(filter(None, lines))
        source = fit(texts, arguments.order, range(256), "byte")
        what = f"texts: {len(texts):,}; alphabet: every byte"
    else:
        source = fit(sequences, arguments.order, None, "byte")
        what = f"FASTA records: {len(sequences):,}; alphabet: {''.join(source.vocabulary.names)}"
    ngram_folder.save_ngram(source, arguments.output)
    print(f"wrote {source.name} to {arguments.output!r} ({what})", file=sys.stderr)


def _sequences(lines: list[str], path: str, form: str | None) -> list[str] | None:
    """Returns the sequences of a FASTA file, or None if the file is text."""
    if form == "text" or not (form or is_fasta(lines) or resembles_fasta(lines)):
        return None
    try:
        return [record.sequence for record in parse_fasta(lines, path)]
    except Error as error:
        if form:
            raise
        raise Error(f"{error}, or pass --format text if the file is text") from None
