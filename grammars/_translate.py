"""DNA to amino acids, by NCBI's genetic codes as Biopython holds them."""

from collections.abc import Callable, Iterator
from functools import cache
from numbers import Integral
from typing import Any, TypeAlias

from fstlm.automata.machine import LabelledArc, build
from fstlm.automata.transducer import Transducer
from fstlm.errors import Error
from fstlm.grammars._tables import proven
from fstlm.strings import WHITESPACE, String

_BASES = "ACGTRYSWKMBDHVNX?"  # IUPAC's codes, Biopython's X for any base, and ? for other bytes

_Outcomes: TypeAlias = "str | tuple[_Outcomes, ...]"
"""A residue, or the outcomes after each next base. Prefixes with equal outcomes are one state."""


def translate(
    table: int | str = 1, *, frame: int = 1, alternative_starts: bool = False
) -> Transducer:
    """Translates DNA or RNA into amino acids, with one upper-case letter for each codon.

    - Bases may be in either case, with `U` or `T`. ASCII whitespace and a last partial codon write
      nothing.
    - A stop codon gives `*`, and translation goes on. A codon that is both a stop and an amino acid
      gives the amino acid, as in Biopython, so tables 27, 28 and 31 never write `*`.
    - IUPAC's ambiguity codes give what Biopython gives: `G` for `GGN`, `B` for `RAT`, `*` for `TAR`
      and `X` for `NNN`.
    - Any other byte, such as a gap or NUL, counts as one base, and its codon gives `X`.

    So `X` in the output means that the input was ambiguous or was not DNA. It does not mean "any
    residue": `prefix_logprob("MX")` is `-inf` for a source that writes only `ACGT`. The same holds
    for `B`, `Z` and `J`.

    Args:
        table: The id or a name of one of NCBI's genetic codes, as Biopython has them, such as 11 or
            `"Bacterial"`.
        frame: 1, 2 or 3: the base that the first codon starts at. The reverse strand is not read.
        alternative_starts: Whether the first codon gives `M` if it is any start codon of the table.
    """
    if isinstance(frame, bool) or not isinstance(frame, Integral) or frame not in (1, 2, 3):
        raise Error(
            f"frame={frame!r:.60} must be 1, 2 or 3, the base that the first codon starts at; "
            "a transducer cannot read the reverse strand"
        )
    if not isinstance(alternative_starts, bool):
        raise Error(f"alternative_starts={alternative_starts!r:.60} must be True or False")
    return _translate(_genetic_code(table), int(frame), alternative_starts)


def _genetic_code(table: object) -> Any:
    from Bio.Data.CodonTable import ambiguous_generic_by_id

    codes: dict[int, Any] = ambiguous_generic_by_id
    if isinstance(table, Integral | str):
        for number, code in codes.items():
            if str(table).lower() in (str(name).lower() for name in (number, *code.names) if name):
                return code
    raise Error(
        f"table={table!r:.60} is no NCBI genetic code; give a name such as 'Bacterial', or one of "
        f"the ids {', '.join(map(str, codes))}"
    )


@cache
def _translate(code: Any, frame: int, alternative_starts: bool) -> Transducer:
    @cache
    def residue(codon: str) -> str:
        if codon in code.forward_table:
            return str(code.forward_table[codon])
        return "*" if codon in code.stop_codons else "X"

    first = later = _outcomes(residue)
    if alternative_starts:
        first = _outcomes(lambda codon: "M" if codon in code.start_codons else residue(codon))
    for _ in range(frame - 1):
        first = (first,) * len(_BASES)
    letters = bytes(range(256)).upper().replace(b"U", b"T").decode("latin-1")
    bases = [_BASES.index(letter if letter in _BASES else "?") for letter in letters]

    # States are numbered, since hashing nested tuples for every arc would take most of the time.
    states = [first]
    numbers = {first: 0}

    def arc(outcomes: _Outcomes) -> tuple[String, int]:
        output, following = (
            ((ord(outcomes),), later) if isinstance(outcomes, str) else ((), outcomes)
        )
        if following not in numbers:
            numbers[following] = len(states)
            states.append(following)
        return output, numbers[following]

    def leaving(state: int) -> Iterator[LabelledArc]:
        arcs = list(map(arc, states[state]))
        for byte, base in enumerate(bases):
            yield (byte, (), state, 0) if byte in WHITESPACE else (byte, *arcs[base], 0)

    return proven(build([((), 0, 0)], leaving, lambda _: True))


def _outcomes(residue: Callable[[str], str], prefix: str = "") -> _Outcomes:
    if len(prefix) == 3:
        return residue(prefix)
    return tuple(_outcomes(residue, prefix + base) for base in _BASES)
