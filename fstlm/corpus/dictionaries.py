"""Reading a dictionary for `grammars.replace`: a key, a tab and a value on each line."""

import csv
import unicodedata

from fstlm.corpus.decoding import open_text
from fstlm.errors import Error


def read_dictionary(path: str) -> dict[str, str]:
    """Reads the entries. Cells may be quoted as in a spreadsheet, and are stripped."""
    entries: dict[str, str] = {}
    for number, line in enumerate(open_text(path).lines(), 1):
        where = f"line {number} of {path!r}"
        try:
            row = next(csv.reader([line], delimiter="\t", strict=True))
        except csv.Error as error:
            raise Error(
                f'{where} cannot be read ({error}); write a quotation mark as """"'
            ) from None
        cells = [cell.strip() for cell in row]
        if not any(cells):
            continue
        if len(cells) < 2 or not cells[0] or any(cells[2:]):
            raise Error(
                f"{where} is {line.rstrip()!r:.60}; write a key, a tab, and its value or nothing"
            )
        key, value = cells[:2]
        if entries.setdefault(key, value) != value:
            raise Error(f"{where} gives {key!r:.60} a second value, {value!r:.60}; keep one")
    if not entries:
        raise Error(f"{path!r} has no entries")
    # Both forms of é are keys, since the author cannot see which one the editor has written.
    forms = {
        unicodedata.normalize(form, k): v for k, v in entries.items() for form in ("NFC", "NFD")
    }
    return forms | entries
