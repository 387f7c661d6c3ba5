"""Formats one tree as text: the condition that leads to each node, and what the node predicts."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gpuforest._core.checks import check_count
from gpuforest._core.leaf_models import CONSTANT
from gpuforest.backends.cpu.node_stats import ClassWeights, add_up, class_weights, encoded_view, node_values
from gpuforest.reporting.formatting import ColumnFormatter, as_label, count, listing, number, percent, shorten
from gpuforest.tree.decoding import left_codes
from gpuforest.tree.model_state import state_of

_CLASSES_SHOWN = 3
_OUTPUTS_SHOWN = 8


class Visit(NamedTuple):
    """A node reached by `TreeFormatter.walk`."""

    node: int
    depth: int  # relative to the first node of the walk
    condition: str  # the test that leads to this node; empty at the first node
    is_end: bool  # a leaf, or a split whose children are not shown


class TreeFormatter:
    """Formats the nodes of one tree, for `export_text` and `plot_tree`. A `width` shortens long names."""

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
        self._columns = ColumnFormatter(state.schema, feature_names, width)
        self.view, self._codes = encoded_view(self._tree, state), left_codes(self._tree)

    def walk(self, first: int, max_depth: int | None) -> Iterator[Visit]:
        """Yield the node `first` and its descendants, depth first, left child first."""
        check_count("node", first, 0, self.view.node_count - 1)
        check_count("max_depth", max_depth, 0, optional=True)
        # Each entry also holds the columns that cannot be missing there, after the splits above it.
        stack: list[tuple[int, int, str, frozenset[int]]] = [(first, 0, "", frozenset())]
        while stack:
            node, depth, condition, present = stack.pop()
            left = int(self.view.children_left[node])
            is_end = bool(left < 0 or depth == max_depth)
            yield Visit(node, depth, condition, is_end)
            if is_end:
                continue
            column, takes_missing = int(self.view.feature[node]), 1 - int(self.view.missing_go_to_left[node])
            tests = self._level_tests(node) if self.view.is_categorical[node] else self._threshold_tests(node)
            for side in (1, 0):
                if tests is None:
                    test = "is missing" if side == takes_missing else "is not missing"
                else:
                    test = tests[side] + ", or missing" * (side == takes_missing and column not in present)
                below = present if side == takes_missing or column in present else present | {column}
                stack.append((left + side, depth + 1, f"{self._columns.name(column)} {test}", below))

    def label(self, class_number: int) -> str:
        assert self.state.classes is not None
        return self._short(self.state.classes[class_number])

    def shares(self, node: int) -> np.ndarray:
        """Return a node's class shares. A table for all nodes could be many times the size of the tree."""
        nodes, classes, weights = self._class_weights
        left = self.view.children_left[node]
        # A split's descendants have consecutive numbers.
        bounds = (node, node + 1) if left < 0 else (left, left + self._subtree_sizes[node] - 1)
        start, stop = nodes.searchsorted(bounds)
        totals = np.bincount(classes[start:stop], weights[start:stop], self._tree.n_classes)
        return totals / totals.sum()

    @cached_property
    def values(self) -> np.ndarray:
        """The values or coefficients of every node, for trees whose leaves do not hold classes."""
        return node_values(self._tree)

    def prediction(self, node: int) -> list[str]:
        """Format what a node predicts, as pieces between which a line may break."""
        if self._tree.leaves.model != CONSTANT:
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
            if names := self.state.output_names or (total == 1 and [self._value_name]):
                shown = [f"{self._short(name)} = {text}" for name, text in zip(names, shown, strict=False)]
        *pieces, last = [*shown, listing([], total - len(shown))] if total > len(shown) else shown
        return [*(f"{piece}," for piece in pieces), last]

    def size(self, visit: Visit) -> str:
        """Format a node's training rows or draws, its number, and how many leaves are hidden below it."""
        unit = "row" if self.state.tree_params.n_draws is None else "draw"
        rows = count(self.view.n_node_samples[visit.node], unit)
        n_leaves = (self._subtree_sizes[visit.node] + 1) // 2
        if n_leaves == 1:
            return f"{rows}, leaf {visit.node}"
        return f"{rows}, node {visit.node}" + f", {n_leaves:,} leaves below" * visit.is_end

    @cached_property
    def _class_weights(self) -> ClassWeights:
        return class_weights(self._tree)

    @cached_property
    def _subtree_sizes(self) -> np.ndarray:
        """The number of nodes in each node's subtree, itself included."""
        leaves = (self.view.children_left < 0).astype(np.int64)
        add_up(self._tree.arrays[0], leaves.reshape(-1, 1))
        return 2 * leaves - 1

    def _short(self, label: Any) -> str:
        return shorten(as_label(label), self._width)

    def _threshold_tests(self, node: int) -> tuple[str, str] | None:
        """Format a numeric split's left and right tests; None if it only separates missing values."""
        value = float(self.view.threshold[node])
        if value == np.inf:
            return None
        text, is_rounded_up = self._columns.threshold(int(self.view.feature[node]), value, self._digits)
        # Choose the operator so that the rule is still right for a value equal to the rounded threshold.
        return (f"< {text}", f">= {text}") if is_rounded_up else (f"<= {text}", f"> {text}")

    def _level_tests(self, node: int) -> tuple[str, str] | None:
        """Format a categorical split's left and right tests; None if it only separates missing values."""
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
    def _value_name(self) -> str:
        """The name of a node's single value, or of the left-hand side of its formula."""
        leaf_model = self._tree.leaves.model
        if leaf_model.label:
            return f"{leaf_model.label} of {self.label(-1)}" if leaf_model.n_classes else leaf_model.label
        if self.state.tree_params.criterion == "poisson":
            return "rate"
        return self._short(self.state.target_name or "y")

    def _formula(self, coefficients: np.ndarray) -> list[str]:
        names = map(self._columns.regressor, self._tree.leaves.regressors)
        terms = [
            f"{'-' if value < 0 else '+'} {number(abs(value), self._digits)} * {name}"
            for value, name in zip(coefficients[1:], names, strict=True)
        ]
        return [f"{self._value_name} = {number(coefficients[0], self._digits)}", *terms]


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
    """Return the decision rules of one tree as text, with one line per node.

    Parameters
    ----------
    model : estimator
        A fitted gpuforest tree or forest.
    tree : int, default=0
        The index of the tree in a forest.
    node : int, default=0
        The node to start from. Node numbers are those of `apply` and `tree_`.
    max_depth : int or None, default=10
        The maximum depth shown below `node`. None shows all.
    max_levels : int or None, default=10
        The maximum number of levels listed in one categorical split. None lists all.
    digits : int, default=6
        Significant digits of numbers, from 1 to 17. Large numbers keep all their whole digits.
    feature_names : sequence, optional
        A name for each column. By default the model's names, or x0, x1, ... if it has none.

    Returns
    -------
    str
        The rules. The first node and each leaf or truncated split also show their prediction, their
        number of training rows (draws, with a bootstrap) and their node number.

    Notes
    -----
    A missing value takes the branch that says "or missing", and an unseen level the branch "is not" or
    "not in". "<rare levels>" stands for a column's pooled levels, and for unseen ones in such a column.
    A threshold that was rounded up for display reads "<", and any other "<=", so the rules are exact for
    values with no more digits than are shown. Class shares are by weight.

    Examples
    --------
    >>> from gpuforest import DecisionTreeClassifier, export_text
    >>> model = DecisionTreeClassifier(random_state=0).fit([[1], [2], [3], [4]], ["no", "no", "yes", "yes"])
    >>> print(export_text(model, feature_names=["size"]))
    all -> no: 50.0%, yes: 50.0% (4 rows, node 0)
    |-- size <= 2.5 -> no: 100% (2 rows, leaf 1)
    |-- size > 2.5, or missing -> yes: 100% (2 rows, leaf 2)
    """
    return format_rules(TreeFormatter(model, tree, feature_names, digits, max_levels), node, max_depth)


def format_rules(tree: TreeFormatter, first: int, max_depth: int | None) -> str:
    """Return the rules from node `first` down, with one indented line per node."""
    lines = []
    for visit in tree.walk(first, max_depth):
        line = f"{'|   ' * (visit.depth - 1)}|-- {visit.condition}" if visit.depth else "all"
        if visit.is_end or not visit.depth:
            line += f" -> {' '.join(tree.prediction(visit.node))} ({tree.size(visit)})"
        lines.append(line)
    return "\n".join(lines)
