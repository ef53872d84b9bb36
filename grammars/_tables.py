"""Loading the compiled tables of the built-in grammars."""

from importlib.resources import files
from importlib.resources.abc import Traversable

from fstlm.automata import tables
from fstlm.automata.core import Core, spellings_of
from fstlm.automata.machine import Machine
from fstlm.automata.transducer import Transducer, transducer_of

FOLDER = files("fstlm.grammars") / "tables"


def file(name: str) -> Traversable:
    """Returns the file of the table that has this name in `_compile.SOURCES`."""
    return tables.CHARACTER_KINDS if name == "character_kinds" else FOLDER / f"{name}.json.gz"


def load(name: str) -> Transducer:
    return proven(tables.load(file(name)))


def proven(machine: Machine) -> Transducer:
    """Wraps a machine from bytes to bytes that is known to be a total function."""
    return transducer_of(Core(machine, "byte", "byte", spellings_of(None, "byte"), proven=True))
