"""Draws a tree as one card per node, branching from left to right so that long names fit.

Lengths are in points, and y grows downwards.
"""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from matplotlib import pyplot
from matplotlib.colors import to_rgb
from matplotlib.font_manager import FontProperties
from matplotlib.patches import FancyBboxPatch, Rectangle
from matplotlib.textpath import text_to_path

from gpuforest._core.leaf_models import CONSTANT
from gpuforest.plot.style import BLUE, CLASS_COLOURS, GREY, LITERAL
from gpuforest.reporting.rules import TreeFormatter, Visit
from gpuforest.reporting.sections import top_indices

# Limits on (nodes, depth): when the depth is chosen automatically, and for any picture.
_READABLE = 47, 7
_DRAWABLE = 511, 32
_NAME_WIDTH, _LINE_WIDTH = 32, 36  # in characters
_FONT, _LINE, _PAD, _BAR = 9, 12.5, 6, 5
_GAP_ACROSS, _GAP_DOWN, _MARGIN = 24, 7, 10


class _Line(NamedTuple):
    """One line of text on a card."""

    text: str
    weight: str = "normal"
    colour: str = "#1c1f24"

    @property
    def width(self) -> float:
        font = FontProperties(size=_FONT, weight=self.weight)
        # Hinting makes text a little wider on a screen.
        return 1.05 * text_to_path.get_text_width_height_descent(self.text, font, ismath=False)[0]


@dataclass
class _Card:
    """The box for one node. `_arrange` sets its left edge, width and vertical middle."""

    visit: Visit
    lines: list[_Line]
    height: float
    parent: "_Card | None"
    left: float = 0
    width: float = 0
    middle: float = 0


def plot_tree(
    model: Any,
    tree: int = 0,
    *,
    node: int = 0,
    max_depth: int | None = None,
    max_levels: int | None = 5,
    digits: int = 4,
    feature_names: Sequence[Any] | None = None,
    ax: Any = None,
) -> Any:
    """Draw one tree, with a card for each node that reads as in `gpuforest.export_text`.

    Parameters
    ----------
    model : estimator
        A fitted gpuforest tree or forest.
    tree : int, default=0
        The index of the tree in a forest.
    node : int, default=0
        The node to start from. Node numbers are those of `apply` and `tree_`.
    max_depth : int, optional
        The maximum depth shown below `node`. By default, as deep as stays readable. A picture holds at
        most 511 nodes and a depth of 32, so use `node` for deeper parts.
    max_levels : int or None, default=5
        The maximum number of levels listed in one categorical split. None lists all.
    digits : int, default=4
        Significant digits of numbers, from 1 to 17. Large numbers keep all their whole digits.
    feature_names : sequence, optional
        A name for each column. By default the model's names, or x0, x1, ... if it has none.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is made, sized to fit the tree.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from gpuforest import RandomForestClassifier
    >>> from gpuforest.plot import plot_tree
    >>> X, y = load_wine(return_X_y=True)
    >>> model = RandomForestClassifier(10, random_state=0).fit(X, y)
    >>> ax = plot_tree(model, tree=3, max_depth=2)
    >>> ax.texts[0].get_text()
    'All'
    """
    formatter = TreeFormatter(model, tree, feature_names, digits, max_levels, _NAME_WIDTH)
    cards = _cards(formatter, _choose_nodes(formatter, node, max_depth))
    colours = _class_colours(formatter, node)
    legend = [(_Line(formatter.label(number)), colour) for number, colour in colours.items()]
    if len(colours) < np.count_nonzero(formatter.shares(node) if colours else []):
        legend.append((_Line("other classes"), GREY))
    width, height = _arrange(cards)
    legend_width = max((line.width + 2 * _LINE for line, _ in legend), default=0)
    canvas = _Canvas(ax, width + legend_width + _MARGIN, max(height, len(legend) * _LINE) + _MARGIN)

    for card, tint in zip(cards, _tints(formatter, cards, colours), strict=True):
        canvas.card(card, tint)
        if colours:
            canvas.shares(card, formatter.shares(card.visit.node), colours)
    for row, (line, colour) in enumerate(legend):
        left, top = width + _LINE, _MARGIN + row * _LINE
        canvas.patch(left, top + 2, 8, 8, colour)
        canvas.text(left + _LINE, top, line._replace(colour=pyplot.rcParams["text.color"]))
    return canvas.ax


def _choose_nodes(formatter: TreeFormatter, node: int, max_depth: int | None) -> list[Visit]:
    """Return the nodes to draw: down to `max_depth`, or else as deep as stays readable."""

    def within(depth: int, limits: tuple[int, int]) -> list[Visit] | None:
        visits = list(islice(formatter.walk(node, depth), limits[0] + 1))
        fits = len(visits) <= limits[0] and max(visit.depth for visit in visits) <= limits[1]
        return visits if fits else None

    if max_depth is None:
        return next(filter(None, (within(depth, _READABLE) for depth in range(_READABLE[1], 0, -1))))
    if visits := within(max_depth, _DRAWABLE):
        return visits
    raise ValueError(
        f"max_depth={max_depth} is too much for one picture, which holds {_DRAWABLE[0]} nodes and a depth of "
        f"{_DRAWABLE[1]}. Lower it, and draw deeper parts with node=; or use export_text."
    )


def _joined(pieces: list[str]) -> list[str]:
    """Join `pieces` into lines, with as many on each line as fit."""
    lines = pieces[:1]
    for piece in pieces[1:]:
        lines += [f"{lines.pop()} {piece}" if len(lines[-1]) + len(piece) < _LINE_WIDTH else piece]
    return lines


def _wrapped(condition: str) -> list[str]:
    """Wrap a condition into lines, keeping "or missing" together."""
    takes_missing = condition.endswith(", or missing")
    test, comma, missing = condition.rpartition(", ") if takes_missing else (condition, "", "")
    *lines, last = textwrap.wrap(test + comma, _LINE_WIDTH, break_on_hyphens=False)
    return lines + _joined([last, missing] if missing else [last])


def _cards(formatter: TreeFormatter, visits: list[Visit]) -> list[_Card]:
    cards: list[_Card] = []
    path: list[_Card] = []
    for visit in visits:
        heading = visit.condition or ("All" if visit.node == 0 else f"Node {visit.node}")
        lines = [_Line(text, "bold") for text in _wrapped(heading)]
        lines += map(_Line, _joined(formatter.prediction(visit.node)))
        lines.append(_Line(formatter.size(visit), colour="#555b66"))
        height = len(lines) * _LINE + 1.5 * _PAD + (_BAR + 2 if formatter.state.forest.n_classes else 0)
        del path[visit.depth :]
        cards.append(_Card(visit, lines, height, path[-1] if path else None))
        path.append(cards[-1])
    return cards


def _arrange(cards: list[_Card]) -> tuple[float, float]:
    """Position the cards, and return the right and bottom edges of the whole tree."""
    widths = np.zeros(1 + max(card.visit.depth for card in cards))
    for card in cards:
        depth = card.visit.depth
        widths[depth] = max(widths[depth], *(line.width + 2 * _PAD for line in card.lines))
    rights = _MARGIN - _GAP_ACROSS + np.cumsum(widths + _GAP_ACROSS)
    top: float = _MARGIN
    # An end card is given the height of the tallest card on its path, so that its ancestors cannot overlap.
    heights: list[float] = []
    for card in cards:
        depth = card.visit.depth
        card.left, card.width = rights[depth] - widths[depth], widths[depth]
        heights[depth:] = [card.height]
        if card.visit.is_end:
            card.middle = top + max(heights) / 2
            top += max(heights) + _GAP_DOWN
    for card in reversed(cards):
        if card.parent:
            card.parent.middle += card.middle / 2
    return rights[-1], top - _GAP_DOWN


def _class_colours(formatter: TreeFormatter, node: int) -> dict[int, str]:
    """Return colours for the commonest classes. If there are enough, a class has the same in every tree."""
    n_classes = formatter.state.forest.n_classes
    if n_classes <= len(CLASS_COLOURS):
        return dict(enumerate(CLASS_COLOURS[:n_classes]))
    shares = formatter.shares(node)
    commonest = top_indices(shares, min(len(CLASS_COLOURS), int(np.count_nonzero(shares))))
    return dict(zip(sorted(commonest.tolist()), CLASS_COLOURS, strict=False))


def _tints(formatter: TreeFormatter, cards: list[_Card], colours: dict[int, str]) -> list[np.ndarray]:
    """Return each card's fill: white, or for an end card its class's colour or a shade for its value."""
    nodes, forest = [card.visit.node for card in cards], formatter.state.forest
    hues, strengths = [BLUE] * len(cards), np.full(len(cards), 0.14)
    if colours:
        hues = [colours.get(int(formatter.shares(node).argmax()), GREY) for node in nodes]
    elif forest.leaves.n_values == 1 and forest.leaves.model == CONSTANT:
        halves = formatter.values[nodes, 0] / 2  # halved so that their range cannot overflow
        strengths = 0.05 + 0.45 * (halves - halves.min()) / (np.ptp(halves) or 1)
    return [
        1 - card.visit.is_end * strength * (1 - np.array(to_rgb(hue)))
        for card, hue, strength in zip(cards, hues, strengths, strict=True)
    ]


class _Canvas:
    """Draws in points on Matplotlib axes, scaling text and lines to the size of the axes."""

    def __init__(self, ax: Any, width: float, height: float) -> None:
        if ax is None:
            ax = pyplot.figure(figsize=(width / 72, height / 72), layout="none").add_axes((0, 0, 1, 1))
        ax.set(xlim=(0, width), ylim=(height, 0), aspect="equal")
        ax.set_axis_off()
        box = ax.get_position().transformed(ax.figure.transSubfigure)
        self.ax, self._scale = ax, min(box.width / width, box.height / height) * 72 / ax.figure.dpi

    def text(self, left: float, top: float, line: _Line) -> None:
        style = {"size": _FONT * self._scale, "weight": line.weight, "color": line.colour}
        self.ax.text(left, top + 0.75 * _LINE, line.text, **style, **LITERAL)

    def patch(self, left: float, top: float, width: float, height: float, colour: str) -> None:
        self.ax.add_artist(Rectangle((left, top), width, height, facecolor=colour, linewidth=0))

    def card(self, card: _Card, tint: np.ndarray) -> None:
        """Draw a card, and the line that joins it to its parent."""
        top, edge = card.middle - card.height / 2, {"color": GREY, "linewidth": 0.8 * self._scale}
        shape = "round,pad=0,rounding_size=4"
        frame = FancyBboxPatch((card.left, top), card.width, card.height, shape, **edge)
        frame.set_facecolor(tint)
        self.ax.add_artist(frame)
        for row, line in enumerate(card.lines):
            self.text(card.left + _PAD, top + 0.75 * _PAD + row * _LINE, line)
        if parent := card.parent:
            bend = card.left - _GAP_ACROSS / 2
            xs = parent.left + parent.width, bend, bend, card.left
            self.ax.plot(xs, [parent.middle] * 2 + [card.middle] * 2, **edge)

    def shares(self, card: _Card, shares: np.ndarray, colours: dict[int, str]) -> None:
        """Draw the stacked bar of class shares at the bottom of a card."""
        left, width = card.left + _PAD, card.width - 2 * _PAD
        top = card.middle + card.height / 2 - _PAD - _BAR
        parts = [(shares[number], colour) for number, colour in colours.items()]
        for share, colour in [*parts, (1 - sum(share for share, _ in parts), GREY)]:
            if share > 1e-4:
                self.patch(left, top, share * width, _BAR, colour)
                left += share * width
