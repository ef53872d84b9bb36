"""Pictures of surprisal by word."""

import math
import os
import warnings
from collections.abc import Iterable
from itertools import groupby, islice
from typing import TYPE_CHECKING, TypeAlias

from fstlm.errors import Error
from fstlm.scoring.pictures import check_plot, picture, picture_format, warn_of_picture
from fstlm.storage import as_path
from fstlm.strings import visible

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Words: TypeAlias = Iterable[tuple[object, str, float | None]]
_Line: TypeAlias = tuple[str, list[tuple[str, float]]]  # a title, and words with their values

MAX_LINES = 20
LINE_WORDS = 40
_SLANT = 45


def plot_surprisal(words: Words, path: str | os.PathLike[str], *, unit: str = "bits") -> None:
    """Draws (text's label, word, value), each text on lines of its own, all on one scale.

    Only the first `MAX_LINES` lines of `LINE_WORDS` words are read and drawn, with a warning.
    """
    check_plot(path)
    path = as_path(path)
    lines = list(islice(_lines(words), MAX_LINES + 1))
    if not lines:
        raise Error(f"cannot draw {path!r}: there are no words")
    note = ""
    if len(lines) > MAX_LINES:
        del lines[MAX_LINES:]
        note = f"only the first {sum(len(line) for _, line in lines):,} words"
        warn_of_picture(f"{path!r} shows {note}; to see others, plot a part of the input")
    fonts, missing = _fonts("".join(t + "".join(w for w, _ in line) for t, line in lines))
    if missing and picture_format(path) != "svg":
        warn_of_picture(
            f"no installed font has {missing[:10]!r}, so {path!r} shows boxes; draw an .svg, or "
            "install a font for that script and delete matplotlib's font cache"
        )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        with picture(path, fonts) as figure:
            _lay_out(figure, lines, unit, note)


def _lines(words: Words) -> Iterable[_Line]:
    for label, text in groupby(words, key=lambda row: str(row[0])):
        title = name = _shortened(label, 60)
        start = 1
        while line := list(islice(text, LINE_WORDS)):
            yield title, [(_shortened(w, 24), math.nan if x is None else x) for _, w, x in line]
            start += len(line)
            title = f"{name}, from word {start}"


def _shortened(text: str, length: int) -> str:
    text = visible(str(text))
    return text if len(text) <= length else text[: length - 1] + "…"


def _fonts(text: str) -> tuple[list[str], str]:
    """Returns installed font families that cover a text, and the characters that none has."""
    from matplotlib import font_manager

    families, missing = [], set(text)
    upright = [font for font in font_manager.fontManager.ttflist if font.style == "normal"]
    for font in sorted(upright, key=lambda f: (f.name != "DejaVu Sans", f.weight != 400, f.name)):
        if not missing:
            break
        if font.name in families or font.name.lstrip(".").replace(" ", "").startswith("LastResort"):
            continue  # that one has a box for every character
        try:
            has = font_manager.get_font(font.fname).get_char_index
        except (OSError, RuntimeError):  # removed since matplotlib listed it
            continue
        if found := {character for character in missing if has(ord(character))}:
            families.append(font.name)
            missing -= found
    return [*families, "sans-serif"], "".join(sorted(missing))


def _lay_out(figure: "Figure", lines: list[_Line], unit: str, note: str) -> None:
    columns = max(len(line) for _, line in lines)
    below = [0.55 + max(_depth(word) for word, _ in line) for _, line in lines]
    width, height = max(2 + 0.3 * columns, 6), sum(below) + 1.3 * len(lines) + 0.4
    figure.set_size_inches(width, height)
    finite = [value for _, line in lines for _, value in line if math.isfinite(value)]
    top = max([*finite, 1.0]) * 1.1
    y = height - 0.4
    for (title, line), gap in zip(lines, below, strict=True):
        axes = figure.add_axes((1.2 / width, (y - 1.3) / height, 1 - 1.5 / width, 1.3 / height))
        y -= 1.3 + gap
        axes.set(xlim=(-0.5, columns - 0.5), ylim=(0, top), ylabel=f"surprisal ({unit})")
        axes.set_title(title, loc="left", fontsize=9, fontweight="bold", pad=8)
        _draw(axes, line, top)
    if note:
        figure.text(0.99, 1 - 0.1 / height, note, ha="right", va="top", style="italic")


def _depth(word: str) -> float:
    """Returns how many inches a slanted word reaches down."""
    from matplotlib.font_manager import FontProperties
    from matplotlib.textpath import text_to_path

    points = text_to_path.get_text_width_height_descent(word, FontProperties(), ismath=False)[0]
    return points / 72 * math.sin(math.radians(_SLANT))


def _draw(axes: "Axes", line: list[tuple[str, float]], top: float) -> None:
    """Draws one line. A word with no value is a gap, and an impossible one a triangle."""
    values = [value if math.isfinite(value) else math.nan for _, value in line]
    axes.plot(values, marker="o", markersize=4, clip_on=False)
    if infinite := [x for x, (_, value) in enumerate(line) if value == math.inf]:
        axes.plot(infinite, [top] * len(infinite), "^", color="tab:red", clip_on=False)
    axes.set_xticks(range(len(line)), [word for word, _ in line])
    for label, (_, value) in zip(axes.get_xticklabels(), line, strict=True):
        label.set(rotation=_SLANT, ha="right", rotation_mode="anchor")
        label.set_color("grey" if math.isnan(value) else "black")
    axes.grid(axis="y", alpha=0.3)
