"""Colours and text options that all plots share."""

from typing import Any

# Text options for users' names, which Matplotlib would otherwise parse as mathematics or TeX.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}

BLUE, ORANGE, GREY = "#3b82c4", "#e58429", "#8a8f98"
_MORE_COLOURS = "#4ba75b", "#d6494c", "#9570c4", "#96674f", "#df7fc0", "#b5b535", "#35b8c4", "#1f3d63"
CLASS_COLOURS = ORANGE, BLUE, *_MORE_COLOURS
