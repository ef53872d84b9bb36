"""Refusing, before any work is done, to write over a command's own files."""

import os
from collections.abc import Sequence

from fstlm.corpus.tables import check_destination, check_standard_output
from fstlm.errors import Error
from fstlm.scoring.pictures import check_plot


def check_output(output: str | None, inputs: Sequence[str]) -> None:
    """Refuses an output that cannot be written or is an input. None means standard output."""
    if output is None:
        check_standard_output(inputs)
    else:
        check_destination(output, inputs)


def check_plot_option(plot: str, output: str | None, inputs: Sequence[str]) -> None:
    check_plot(plot)
    if os.path.realpath(plot) in map(os.path.realpath, [*inputs, *filter(None, [output])]):
        raise Error(f"--plot {plot!r} would overwrite another file of this command's")
