"""Reads fitted trees through their public arrays."""

import numpy as np


def goes_left(tree, node, values):
    if tree.is_categorical[node]:
        left = np.isin(values, tree.left_levels(node))
    else:
        left = values <= tree.threshold[node]
    return np.where(np.isnan(values), tree.missing_go_to_left[node] == 1, left)


def walk(tree, X, rows):
    """Yields each node, which of `rows` reach it, and which of those go left: None at a leaf."""
    waiting = [(0, rows)]
    while waiting:
        node, rows = waiting.pop()
        left = None
        if tree.children_left[node] >= 0:
            left = goes_left(tree, node, X[rows, tree.feature[node]])
            waiting += [(tree.children_left[node], rows[left]), (tree.children_right[node], rows[~left])]
        yield node, rows, left


def count_draws(regressor, n_rows, weights=None):
    """How often each tree of a forest draws each row, shaped (trees, rows).

    Draws do not depend on X or y. Fitted to the rows' own numbers, a tree has one leaf for each row it drew.
    """
    numbers = np.arange(float(n_rows))
    trees = regressor.fit(numbers[:, None], numbers, weights).estimators_
    draws = np.zeros((len(trees), n_rows), int)
    for line, tree in zip(draws, trees, strict=True):
        leaves = tree.tree_.children_left < 0
        line[tree.tree_.value[leaves, 0, 0].round().astype(int)] = tree.tree_.n_node_samples[leaves]
    return draws
