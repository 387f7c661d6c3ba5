"""Checks and saves the picture files that commands write."""

from pathlib import Path
from typing import Any

from gpuforest._core.optional import require
from gpuforest.cli.console import report
from gpuforest.cli.files import check_output
from gpuforest.io.atomic import atomic_write

_SUFFIXES = ".png", ".svg", ".pdf"
_DOTS_PER_INCH, _MAX_DOTS = 150, 100e6


def prepare_to_draw(out: str, *inputs: str) -> Any:
    """Check that a picture can be saved as `out`, and return `gpuforest.plot`, set to need no display."""
    if Path(out.partition("?")[0]).suffix.lower() not in _SUFFIXES:
        raise ValueError(
            f"A picture's name must end in .png, .svg or .pdf, which sets its format, but is {out}."
        )
    check_output(out, *inputs)
    require("matplotlib", "plot").use("agg")
    return require("gpuforest.plot", "plot")


def save_picture(ax: Any, out: str) -> None:
    """Save and close the figure of `ax`, at a lower resolution if it is very large."""
    figure = ax.figure
    dpi = min(_DOTS_PER_INCH, (_MAX_DOTS / figure.get_size_inches().prod()) ** 0.5)
    with atomic_write(out) as temporary:
        figure.savefig(temporary, dpi=dpi)
    require("matplotlib.pyplot", "plot").close(figure)
    report("Saved", out)
