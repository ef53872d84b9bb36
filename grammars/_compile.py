"""Compiles each built-in grammar's Pynini source to the table that is shipped: `make tables`.

Run it after changing a grammar or adding one to `SOURCES`. It proves each a total function, so that
`lm >> f` need not. A table records its format's version and the Unicode version of the Python that
built it. Python 3.11 builds the shipped ones. A test fails if a table differs from its source;
under another Unicode version it skips those that differ.
"""

import gzip
import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from fstlm.automata import tables
from fstlm.automata.openfst import require_pynini
from fstlm.automata.transducer import Transducer, core_of
from fstlm.errors import Error
from fstlm.grammars import (
    _characters,
    _lowercase,
    _mask_digits,
    _normalize_numbers,
    _strip_accents,
    _strip_punctuation,
    _tables,
    _treebank,
    _words,
)
from fstlm.storage import replace_file

SOURCES: dict[str, Callable[[], Any]] = {
    "character_kinds": _characters.kinds_source,
    "lowercase": _lowercase.source,
    "mask_digit_runs": lambda: _mask_digits.source(runs=True),
    "mask_digits": lambda: _mask_digits.source(runs=False),
    "normalize_numbers": _normalize_numbers.source,
    "strip_accents": _strip_accents.source,
    "strip_punctuation": _strip_punctuation.source,
    "treebank": _treebank.source,
    "treebank_every_sentence": lambda: _treebank.source(every_sentence=True),
    "words": _words.source,
}


def main() -> None:
    require_pynini("compiling the grammars")
    for name, source in SOURCES.items():
        f = Transducer(source())
        # Loading a table skips these two checks, so they are made here.
        core_of(f).require_function()
        if not f.is_total():
            raise Error(f"{name} rejects {f.find_rejected()!r}, and must be total")
        table = tables.tabulate(core_of(f).whole)
        with suppress(Error):
            if tables.read(_tables.file(name)) == table:  # another zlib might change the file
                print(f"{name}: unchanged")
                continue
        data = gzip.compress(json.dumps(table, separators=(",", ":")).encode(), mtime=0)
        replace_file(str(_tables.file(name)), data)
        print(f"{name}: {len(table['arcs']):,} states, {len(data):,} bytes")


if __name__ == "__main__":
    main()
