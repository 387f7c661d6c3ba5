"""A tree as cards that branch from left to right, which leaves room for long names.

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

from gpuforest.plot.style import BLUE, CLASS_COLOURS, GREY, LITERAL
from gpuforest.reporting.rules import Step, WordedTree
from gpuforest.reporting.sections import ranked

# The most cards and splits in a row: when the depth is left to us, and at all.
_READABLE = 47, 7
_DRAWABLE = 511, 32
_NAME_WIDTH, _LINE_WIDTH = 32, 36  # in characters
_FONT, _LINE, _PAD, _BAR = 9, 12.5, 6, 5
_GAP_ACROSS, _GAP_DOWN, _MARGIN = 24, 7, 10


class _Line(NamedTuple):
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
    step: Step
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
    """Draw a tree, or a forest's tree number `tree`, from `node` down, and return the Axes.

    Without `max_depth`, it goes as deep as stays readable. Without `ax`, the figure is sized to fit.
    The other parameters are those of `export_text`.
    """
    words = WordedTree(model, tree, feature_names, digits, max_levels, _NAME_WIDTH)
    cards = _cards(words, _choose_steps(words, node, max_depth))
    colours = _class_colours(words, node)
    keys = [(_Line(words.label(number)), colour) for number, colour in colours.items()]
    if len(colours) < np.count_nonzero(words.shares(node) if colours else []):
        keys.append((_Line("other classes"), GREY))
    width, height = _arrange(cards)
    legend_width = max((line.width + 2 * _LINE for line, _ in keys), default=0)
    canvas = _Canvas(ax, width + legend_width + _MARGIN, max(height, len(keys) * _LINE) + _MARGIN)

    for card, tint in zip(cards, _tints(words, cards, colours), strict=True):
        canvas.card(card, tint)
        if colours:
            canvas.shares(card, words.shares(card.step.node), colours)
    for row, (line, colour) in enumerate(keys):
        left, top = width + _LINE, _MARGIN + row * _LINE
        canvas.patch(left, top + 2, 8, 8, colour)
        canvas.text(left + _LINE, top, line._replace(colour=pyplot.rcParams["text.color"]))
    return canvas.ax


def _choose_steps(words: WordedTree, node: int, max_depth: int | None) -> list[Step]:
    def within(depth: int, limits: tuple[int, int]) -> list[Step] | None:
        steps = list(islice(words.walk(node, depth), limits[0] + 1))
        return steps if len(steps) <= limits[0] and max(step.depth for step in steps) <= limits[1] else None

    if max_depth is None:
        return next(filter(None, (within(depth, _READABLE) for depth in range(_READABLE[1], 0, -1))))
    if steps := within(max_depth, _DRAWABLE):
        return steps
    raise ValueError(
        f"max_depth={max_depth} is too much for one picture, which holds {_DRAWABLE[0]} nodes and a depth of "
        f"{_DRAWABLE[1]}. Lower it, and draw deeper parts with node=; or use export_text."
    )


def _joined(pieces: list[str]) -> list[str]:
    """As many on each line as fit."""
    lines = pieces[:1]
    for piece in pieces[1:]:
        lines += [f"{lines.pop()} {piece}" if len(lines[-1]) + len(piece) < _LINE_WIDTH else piece]
    return lines


def _wrapped(condition: str) -> list[str]:
    test, comma, missing = (
        condition.rpartition(", ") if condition.endswith(", or missing") else (condition, "", "")
    )
    *lines, last = textwrap.wrap(test + comma, _LINE_WIDTH, break_on_hyphens=False)
    return lines + _joined([last, missing] if missing else [last])


def _cards(words: WordedTree, steps: list[Step]) -> list[_Card]:
    cards: list[_Card] = []
    path: list[_Card] = []
    for step in steps:
        heading = step.condition or ("All" if step.node == 0 else f"Node {step.node}")
        lines = [_Line(text, "bold") for text in _wrapped(heading)]
        lines += map(_Line, _joined(words.outcome(step.node)))
        lines.append(_Line(words.size(step), colour="#555b66"))
        height = len(lines) * _LINE + 1.5 * _PAD + (_BAR + 2 if words.state.forest.n_classes else 0)
        del path[step.depth :]
        cards.append(_Card(step, lines, height, path[-1] if path else None))
        path.append(cards[-1])
    return cards


def _arrange(cards: list[_Card]) -> tuple[float, float]:
    """Place the cards, and return how far right and down they reach."""
    widths = np.zeros(1 + max(card.step.depth for card in cards))
    for card in cards:
        widths[card.step.depth] = max(
            widths[card.step.depth], *(line.width + 2 * _PAD for line in card.lines)
        )
    rights = _MARGIN - _GAP_ACROSS + np.cumsum(widths + _GAP_ACROSS)
    top: float = _MARGIN
    tallest: list[float] = []  # on the way to each card: an end takes that much room, so no ancestors overlap
    for card in cards:
        depth = card.step.depth
        card.left, card.width = rights[depth] - widths[depth], widths[depth]
        tallest[depth:] = [card.height]
        if card.step.is_end:
            card.middle = top + max(tallest) / 2
            top += max(tallest) + _GAP_DOWN
    for card in reversed(cards):
        if card.parent:
            card.parent.middle += card.middle / 2
    return rights[-1], top - _GAP_DOWN


def _class_colours(words: WordedTree, node: int) -> dict[int, str]:
    """For the commonest classes. Where there are enough colours, a class has the same in every tree."""
    n_classes = words.state.forest.n_classes
    if n_classes <= len(CLASS_COLOURS):
        return dict(enumerate(CLASS_COLOURS[:n_classes]))
    shares = words.shares(node)
    commonest = ranked(shares, min(len(CLASS_COLOURS), int(np.count_nonzero(shares))))
    return dict(zip(sorted(commonest.tolist()), CLASS_COLOURS, strict=False))


def _tints(words: WordedTree, cards: list[_Card], colours: dict[int, str]) -> list[np.ndarray]:
    """An end has its class's colour, or is darker for a higher value. Other cards are white."""
    nodes, forest = [card.step.node for card in cards], words.state.forest
    inks, strengths = [BLUE] * len(cards), np.full(len(cards), 0.14)
    if colours:
        inks = [colours.get(int(words.shares(node).argmax()), GREY) for node in nodes]
    elif forest.leaves.n_values == 1 and not forest.leaves.link:
        halves = words.values[nodes, 0] / 2  # so that their range is finite
        strengths = 0.05 + 0.45 * (halves - halves.min()) / (np.ptp(halves) or 1)
    return [
        1 - card.step.is_end * strength * (1 - np.array(to_rgb(ink)))
        for card, ink, strength in zip(cards, inks, strengths, strict=True)
    ]


class _Canvas:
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
        top, edge = card.middle - card.height / 2, {"color": GREY, "linewidth": 0.8 * self._scale}
        frame = FancyBboxPatch(
            (card.left, top), card.width, card.height, "round,pad=0,rounding_size=4", **edge
        )
        frame.set_facecolor(tint)
        self.ax.add_artist(frame)
        for row, line in enumerate(card.lines):
            self.text(card.left + _PAD, top + 0.75 * _PAD + row * _LINE, line)
        if parent := card.parent:
            bend = card.left - _GAP_ACROSS / 2
            across = parent.left + parent.width, bend, bend, card.left
            self.ax.plot(across, [parent.middle] * 2 + [card.middle] * 2, **edge)

    def shares(self, card: _Card, shares: np.ndarray, colours: dict[int, str]) -> None:
        left, top, width = (
            card.left + _PAD,
            card.middle + card.height / 2 - _PAD - _BAR,
            card.width - 2 * _PAD,
        )
        parts = [(shares[number], colour) for number, colour in colours.items()]
        for share, colour in [*parts, (1 - sum(share for share, _ in parts), GREY)]:
            if share > 1e-4:
                self.patch(left, top, share * width, _BAR, colour)
                left += share * width
