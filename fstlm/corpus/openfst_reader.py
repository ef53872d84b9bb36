"""Reads an OpenFst file in a process of its own, since a damaged one can crash the reader."""

import base64
import json
import os
import subprocess
import sys
from typing import Any

from fstlm.automata.openfst import require_pynini
from fstlm.errors import Error

_FST_MAGIC = (2125659606).to_bytes(4, "little")
_SECONDS = 120


def read_rules(path: str) -> dict[str, Any]:
    """Returns the FSTs of a .far file by name, or the one of a .fst file under the name ""."""
    pynini = require_pynini(f"reading {path!r}")
    try:
        with open(path, "rb") as file:
            kind = "fst" if file.read(4) == _FST_MAGIC else "far"
    except OSError as error:
        raise Error(f"cannot read the grammar {path!r}: {error.strerror}") from None
    try:
        command = [sys.executable, "-P", "-m", __name__, kind, path]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        done = subprocess.run(
            command, env=environment, capture_output=True, check=True, timeout=_SECONDS
        )
    except subprocess.SubprocessError:
        raise Error(
            f"{path!r} is not an OpenFst .fst or .far file, or is damaged; save the grammar with "
            "Pynini's Fst.write, or as AT&T text whose name ends in .att, with foma's `write att` "
            "or hfst-fst2txt; the name of a pronouncing dictionary should end in .dict"
        ) from None
    rules = json.loads(done.stdout)
    return {name: pynini.Fst.read_from_string(base64.b64decode(rules[name])) for name in rules}


def _copy_out(kind: str, path: str) -> None:
    import pynini

    rules = {"": pynini.Fst.read(path)} if kind == "fst" else dict(pynini.Far(path))
    if not rules or not all(fst.verify() for fst in rules.values()):
        sys.exit(1)
    json.dump(
        {k: base64.b64encode(v.write_to_string()).decode() for k, v in rules.items()}, sys.stdout
    )


if __name__ == "__main__":
    _copy_out(*sys.argv[1:])
