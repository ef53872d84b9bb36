"""Opening a transducer's file, in the format that its name gives."""

import gzip
import os
import zlib

from fstlm.automata import att, json_format
from fstlm.automata.core import Core
from fstlm.errors import Error, summary
from fstlm.storage import as_path


def load(path: str | os.PathLike[str]) -> Core:
    file, choice = split_rule(as_path(path))
    if not is_att(file):
        return json_format.load(path)
    try:
        opener = gzip.open if file.lower().endswith(".gz") else open
        with opener(file, "rt", encoding="utf-8-sig", newline="") as stream:
            text = stream.read()
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or summary(error)
        raise Error(f"cannot read {file!r}: {reason}") from None
    except UnicodeError:
        raise Error(
            f"{file!r} is not UTF-8 text; write it with foma's `write att` or hfst-fst2txt"
        ) from None
    return read_att(text, file, choice)


def is_att(path: str) -> bool:
    return path.lower().removesuffix(".gz").endswith(".att")


def read_att(text: str, path: str, choice: str | None) -> Core:
    return Core.from_graph(att.parse(text, path, choice), "byte", "byte")


def companions(path: str) -> list[str]:
    """Other files that decide how this one is read."""
    return list(filter(os.path.isfile, [att.symbol_file(path)])) if is_att(path) else []


def split_rule(name: str) -> tuple[str, str | None]:
    """The file that a grammar's name refers to, and the rule in it if one is named."""
    if ":" in name and not os.path.exists(name):
        path, rule = name.rsplit(":", 1)
        return path, rule
    return name, None
