"""What every plot shares: its formats, its style, and writing it atomically."""

import io
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from fstlm.errors import Error
from fstlm.storage import as_path, replace_file

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FORMATS = ("png", "svg", "pdf")
_STYLE = {
    "text.parse_math": False,
    "svg.fonttype": "none",  # text stays text, in the viewer's fonts
    "pdf.fonttype": 42,
    "savefig.bbox": "tight",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def check_plot(path: str | os.PathLike[str]) -> None:
    """Refuses, before any work is done, a picture that cannot be written."""
    path = as_path(path)
    if picture_format(path) not in _FORMATS:
        raise Error(f"cannot draw {path!r}: its name must end in .png, .svg or .pdf")
    folder = os.path.dirname(os.path.realpath(path))
    if os.path.isdir(path):
        raise Error(f"cannot write {path!r}: it is a folder")
    if not os.path.isdir(folder):
        raise Error(f"cannot write {path!r}: its folder does not exist")
    if not os.access(folder, os.W_OK):
        raise Error(f"cannot write {path!r}: permission denied")


def picture_format(path: str) -> str:
    return os.path.splitext(path)[1][1:].lower()


@contextmanager
def picture(path: str, fonts: Sequence[str] = ("sans-serif",)) -> Iterator["Figure"]:
    """Yields an empty figure in our style, whatever the user's settings, and then saves it."""
    import matplotlib.style
    from matplotlib.figure import Figure  # not pyplot, which wants a display and keeps figures

    data = io.BytesIO()
    style: list[Any] = ["default", _STYLE | {"font.family": list(fonts)}]
    with matplotlib.style.context(style):
        figure = Figure()
        yield figure
        figure.savefig(data, format=picture_format(path), dpi=120)
    replace_file(path, data.getvalue())


def warn_of_picture(message: str) -> None:
    """Warns at the line that asked for the plot."""
    warnings.warn(message, RuntimeWarning, stacklevel=3)
