"""Opening a transducer's file, whatever its format."""

import os

from fstlm.automata import json_format
from fstlm.automata.core import Core


def load(path: str | os.PathLike[str]) -> Core:
    return json_format.load(path)
