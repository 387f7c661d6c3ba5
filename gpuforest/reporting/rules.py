"""One tree in words: the condition that leads to each node, and what the node predicts."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gpuforest._core.checks import check_count
from gpuforest.backends.cpu.node_stats import ClassWeights, add_up, class_weights, encoded_view, node_values
from gpuforest.estimators.access import state_of
from gpuforest.reporting.formatting import Columns, as_label, count, listing, number, percent, shorten
from gpuforest.tree.decoding import left_codes

_CLASSES_SHOWN = 3
_OUTPUTS_SHOWN = 8


class Step(NamedTuple):
    node: int
    depth: int  # below the first node of the walk
    condition: str  # empty at the first node
    is_end: bool  # a leaf, or a split whose children are not shown


class WordedTree:
    def __init__(
        self,
        model: Any,
        tree: int,
        feature_names: Sequence[Any] | None,
        digits: int,
        max_levels: int | None,
        width: int | None = None,
    ) -> None:
        self.state = state = state_of(model)
        check_count("tree", tree, 0, state.forest.n_trees - 1)
        check_count("digits", digits, 1, 17)
        check_count("max_levels", max_levels, 1, optional=True)
        self._tree = state.forest.tree(tree)
        self._digits, self._max_levels, self._width = digits, max_levels, width
        self._columns = Columns(state.schema, feature_names, width)
        self.view, self._codes = encoded_view(self._tree, state), left_codes(self._tree)

    def walk(self, first: int, max_depth: int | None) -> Iterator[Step]:
        """A node and those below it, depth first and left first."""
        check_count("node", first, 0, self.view.node_count - 1)
        check_count("max_depth", max_depth, 0, optional=True)
        # With each node go the columns whose missing values took another branch above it.
        stack: list[tuple[int, int, str, frozenset[int]]] = [(first, 0, "", frozenset())]
        while stack:
            node, depth, condition, complete = stack.pop()
            left = int(self.view.children_left[node])
            is_end = bool(left < 0 or depth == max_depth)
            yield Step(node, depth, condition, is_end)
            if is_end:
                continue
            column, takes_missing = int(self.view.feature[node]), 1 - int(self.view.missing_go_to_left[node])
            tests = self._level_tests(node) if self.view.is_categorical[node] else self._threshold_tests(node)
            for side in (1, 0):
                if tests is None:
                    test = "is missing" if side == takes_missing else "is not missing"
                else:
                    test = tests[side] + ", or missing" * (side == takes_missing and column not in complete)
                known = complete if side == takes_missing or column in complete else complete | {column}
                stack.append((left + side, depth + 1, f"{self._columns.name(column)} {test}", known))

    def label(self, class_number: int) -> str:
        assert self.state.classes is not None
        return self._short(self.state.classes[class_number])

    def shares(self, node: int) -> np.ndarray:
        """Of each class. A table for all nodes could be many times the size of the tree."""
        nodes, classes, weights = self._class_weights
        left = self.view.children_left[node]
        # A split's descendants are numbered without gaps.
        bounds = (node, node + 1) if left < 0 else (left, left + self._sizes[node] - 1)
        start, stop = nodes.searchsorted(bounds)
        totals = np.bincount(classes[start:stop], weights[start:stop], self._tree.n_classes)
        return totals / totals.sum()

    @cached_property
    def values(self) -> np.ndarray:
        """Each node's, unless the leaves hold classes."""
        return node_values(self._tree)

    def outcome(self, node: int) -> list[str]:
        """What a node predicts, in pieces between which a line may break."""
        if self._tree.leaves.link:
            return self._formula(self.values[node])
        if self._tree.n_classes:
            shares = self.shares(node)
            present = np.flatnonzero(shares)
            largest = present[np.argsort(-shares[present], kind="stable")[:_CLASSES_SHOWN]]
            shown = [f"{self.label(index)}: {percent(shares[index])}" for index in largest]
            total = len(present)
        else:
            values = self.values[node]
            shown, total = [number(value, self._digits) for value in values[:_OUTPUTS_SHOWN]], len(values)
            if names := self.state.output_names or (total == 1 and [self._subject]):
                shown = [f"{self._short(name)} = {text}" for name, text in zip(names, shown, strict=False)]
        *pieces, last = [*shown, listing([], total - len(shown))] if total > len(shown) else shown
        return [*(f"{piece}," for piece in pieces), last]

    def size(self, step: Step) -> str:
        """How much of the training data reached a node, its number, and what is hidden below it."""
        unit = "row" if self.state.tree_params.n_draws is None else "draw"
        rows, n_leaves = count(self.view.n_node_samples[step.node], unit), (self._sizes[step.node] + 1) // 2
        if n_leaves == 1:
            return f"{rows}, leaf {step.node}"
        return f"{rows}, node {step.node}" + f", {n_leaves:,} leaves below" * step.is_end

    @cached_property
    def _class_weights(self) -> ClassWeights:
        return class_weights(self._tree)

    @cached_property
    def _sizes(self) -> np.ndarray:
        """The nodes of each subtree."""
        leaves = (self.view.children_left < 0).astype(np.int64)
        add_up(self._tree.arrays[0], leaves.reshape(-1, 1))
        return 2 * leaves - 1

    def _short(self, label: Any) -> str:
        return shorten(as_label(label), self._width)

    def _threshold_tests(self, node: int) -> tuple[str, str] | None:
        """For the left and the right child; None if all that matters is whether a value is missing."""
        value = float(self.view.threshold[node])
        if value == np.inf:
            return None
        text, is_above = self._columns.threshold(int(self.view.feature[node]), value, self._digits)
        # So a value that equals the rounded threshold reads as going where it does go.
        return (f"< {text}", f">= {text}") if is_above else (f"<= {text}", f"> {text}")

    def _level_tests(self, node: int) -> tuple[str, str] | None:
        codes = self._codes.codes[slice(*self._codes.nodes.searchsorted([node, node + 1]))]
        codes, column = codes[codes > 0], int(self.view.feature[node])
        if not len(codes):
            return None
        shown = [self._columns.level(column, code) for code in codes[: self._max_levels]]
        if len(codes) == 1:
            return f"is {shown[0]}", f"is not {shown[0]}"
        test = f"in {{{listing(shown, len(codes))}}}"
        return test, f"not {test}"

    @property
    def _subject(self) -> str:
        """What a node's one value, or its formula, gives."""
        if self._tree.leaves.link == "logistic":
            return f"log odds of {self.label(-1)}"
        if self._tree.leaves.link == "exp":
            return "log risk"
        if self.state.tree_params.criterion == "poisson":
            return "rate"
        return self._short(self.state.target_name or "y")

    def _formula(self, coefficients: np.ndarray) -> list[str]:
        names = map(self._columns.regressor, self._tree.leaves.regressors)
        terms = [
            f"{'-' if value < 0 else '+'} {number(abs(value), self._digits)} * {name}"
            for value, name in zip(coefficients[1:], names, strict=True)
        ]
        return [f"{self._subject} = {number(coefficients[0], self._digits)}", *terms]


def export_text(
    model: Any,
    tree: int = 0,
    *,
    node: int = 0,
    max_depth: int | None = 10,
    max_levels: int | None = 10,
    digits: int = 6,
    feature_names: Sequence[Any] | None = None,
) -> str:
    """The rules of a tree, or of a forest's tree number `tree`, a line for each node from `node` down.

    `max_depth` limits the splits shown below that node, and `max_levels` the levels listed in one split.
    None shows all. Numbers have `digits` significant digits.
    """
    return rules_of(WordedTree(model, tree, feature_names, digits, max_levels), node, max_depth)


def rules_of(tree: WordedTree, first: int, max_depth: int | None) -> str:
    lines = []
    for step in tree.walk(first, max_depth):
        line = f"{'|   ' * (step.depth - 1)}|-- {step.condition}" if step.depth else "all"
        if step.is_end or not step.depth:
            line += f" -> {' '.join(tree.outcome(step.node))} ({tree.size(step)})"
        lines.append(line)
    return "\n".join(lines)
