"""Comparing two transducers, with shortcuts for those that were built in the same way."""

from contextlib import suppress

from fstlm.automata.budget import MAX_WORK, QUICK_WORK, Budget
from fstlm.automata.bytewise import lacks_only_invalid
from fstlm.automata.core import Core
from fstlm.automata.derived import CheapestCore, TotalCore
from fstlm.automata.equivalence import Function, shortest_difference
from fstlm.automata.lazy import LazyMachine
from fstlm.errors import Error, LimitError
from fstlm.strings import Output, Unit, pack


def output_for(core: Core, labels: Output) -> Output | None:
    """Returns an input's output, or None if it is rejected. Raises if it has two outputs."""
    if core.alphabet is not None and not core.letters.issuperset(labels):
        return None  # where a step function would raise
    path = core.accepting_path(labels)
    return None if path is None else pack(path.output, core.output_unit)


def require_same_units(first: Core, second: Core) -> None:
    if _units(first) != _units(second):
        raise Error(
            f"{first} and {second} must read and write the same kinds of symbol; attach the symbol "
            "tables to an Fst of named symbols, or pass them to fstlm.Transducer as token_type"
        )


def find_witness(first: Core, second: Core, *, with_nul: bool = True) -> Output | None:
    """Finds a shortest input that only one accepts, or that has two different outputs."""
    require_same_units(first, second)
    return _witness(first, second, with_nul, _budget(MAX_WORK))


def _budget(work: int) -> Budget:
    return Budget(
        work,
        "comparing the two transducers",
        "testing.check_equals compares them on a sample, or on the inputs that you give it",
    )


def _witness(first: Core, second: Core, with_nul: bool, budget: Budget) -> Output | None:
    if (first.is_function or first.proven) and _are_built_alike(first, second):
        return None
    if isinstance(first, TotalCore) and isinstance(second, TotalCore) and _cut_alike(first, second):
        # An output depends only on what the pieces give, so no shorter input can differ.
        piece = _witness(first.base, second.base, False, budget)
        if piece is None or output_for(first, piece) != output_for(second, piece):
            return piece
    if _have_equal_parts(first, second):
        return None
    if all(core.drawn is not None and 0 in core.letters for core in (first, second)):
        with_nul = False  # both start afresh after it

    def search(budget: Budget, *, whole: bool) -> Output | None:
        functions = (_function(core, with_nul, whole) for core in (first, second))
        witness = shortest_difference(*functions, budget=budget)
        return None if witness is None else pack(witness, first.input_unit)

    if not (_can_be_made_whole(first) or _can_be_made_whole(second)):
        return search(budget, whole=False)
    try:  # a short difference shows even if the whole is too large
        return search(_budget(QUICK_WORK), whole=False)
    except LimitError as unfinished:
        with suppress(LimitError):
            return search(budget, whole=True)
        raise LimitError(f"the whole machines are too large to compare; {unfinished}") from None


def _can_be_made_whole(core: Core) -> bool:
    return core.drawn is None and core.is_finite and isinstance(core.machine, LazyMachine)


def _function(core: Core, with_nul: bool, whole: bool) -> Function:
    letters = frozenset(core.letters if with_nul else core.letters - {0})
    if core.drawn is not None and not with_nul and all(len(x) == 1 for x in core.symbols):
        machine = core.drawn.closed.machine  # the rule for NUL would join each end to each start
        if core.input_unit == "token" or not lacks_only_invalid(machine):
            return Function(machine, letters)
    return Function(core.whole if whole and core.is_finite else core.machine, letters)


def _have_equal_parts(first: Core, second: Core) -> bool:
    if not first.parts or list(map(_units, first.parts)) != list(map(_units, second.parts)):
        return False
    budget = _budget(2 * QUICK_WORK)
    with suppress(Error):  # the whole may be a small function where a part is not
        pairs = zip(first.parts, second.parts, strict=True)
        return all(_witness(*pair, True, budget) is None for pair in pairs)
    return False


def _units(core: Core) -> tuple[Unit, Unit]:
    return core.input_unit, core.output_unit


def _cut_alike(first: TotalCore, second: TotalCore) -> bool:
    settings = {(x.marker, x.whole_words, frozenset(x.symbols)) for x in (first, second)}
    return len(settings) == 1


def _are_built_alike(first: Core, second: Core) -> bool:
    """Whether they come from the same Fst. Equality of cheapest outputs is undecidable."""
    if first is second:
        return True
    if isinstance(first, CheapestCore) and isinstance(second, CheapestCore):
        return _are_built_alike(first.base, second.base)
    one, other = first.drawn, second.drawn
    if one is None or other is None or first.alphabet != second.alphabet:
        return False
    return (one.start, one.finals, one.arcs) == (other.start, other.finals, other.arcs)
