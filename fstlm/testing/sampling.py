"""Drawing from the inputs that a transducer accepts."""

import io
from collections.abc import Callable
from typing import TypeAlias

from fstlm.automata.core import Core
from fstlm.automata.derived import CheapestCore, TotalCore
from fstlm.automata.languages import whole_graph
from fstlm.automata.machine import Machine
from fstlm.strings import String
from fstlm.testing.routes import Choose, Routes, as_drawn, on_text

Sampler: TypeAlias = Callable[[Choose], String]

_MAX_DETOUR = 10  # random steps on each side of the chosen arc
_MAX_PIECES = 4
_TEXT_ODDS = 7  # to one, that an input is drawn from those that are valid UTF-8


def chooser(data: bytes) -> Choose:
    """Makes choices from bytes. Smaller bytes pick earlier options, so shrinking simplifies."""
    stream = io.BytesIO(data)

    def choose(count: int) -> int:
        width = 0 if count == 1 else count.bit_length() // 8 + 2
        return int.from_bytes(stream.read(width)) * count >> 8 * width

    return choose


def sampler(core: Core) -> Sampler | None:
    """Returns a sampler of accepted inputs, or None if there are none.

    Where it can, it samples from the parts of a lazy machine instead of building the whole.
    """
    if isinstance(core, CheapestCore):
        return sampler(core.base)
    if isinstance(core, TotalCore):
        return _in_a_row(_one_of(sampler(core.base), sampler(core.domain)))
    if core.parts and all(part.proven for part in core.parts[1:]):
        return _one_of(*map(sampler, core.parts if core.proven else core.parts[:1]))
    if core.parts:
        whole_graph(core, "draw from its first part, with inputs(first).filter(f.outputs)")
    machine = as_drawn(core)
    if (text := on_text(machine, core)) is machine:
        return _through_an_arc(machine)
    return _one_of(*[_through_an_arc(text)] * _TEXT_ODDS, _through_an_arc(machine))


def _one_of(*samplers: Sampler | None) -> Sampler | None:
    options = list(filter(None, samplers))
    return (lambda choose: options[choose(len(options))](choose)) if options else None


def _in_a_row(piece: Sampler | None) -> Sampler | None:
    if piece is None:
        return None
    return lambda choose: sum((piece(choose) for _ in range(1 + choose(_MAX_PIECES))), ())


def _through_an_arc(machine: Machine) -> Sampler | None:
    routes = Routes(machine)
    accepts_empty = not machine.finals.isdisjoint(machine.start_states())
    edges = [None, *routes.edges] if accepts_empty else routes.edges

    def sample(choose: Choose) -> String:
        edge = edges[choose(len(edges))]
        if edge is None:
            return ()
        label = edge.labels[choose(len(edge.labels))]
        before = routes.before(edge, choose, _MAX_DETOUR)
        return (*before, label, *routes.after(edge, choose, _MAX_DETOUR))

    return sample if edges else None
