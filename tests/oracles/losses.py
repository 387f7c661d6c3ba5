"""The least loss of a group of rows under each criterion, by fitting them directly; and the best split."""

import numpy as np
from scipy.special import expit, xlogy

from tests.oracles.splits import buckets_of, level_members, ranks_of, threshold_sides
from tests.oracles.trees import walk


def squared(y):
    return lambda rows, w: (w @ (y[rows] - np.average(y[rows], 0, w)) ** 2).mean()


def absolute(y):
    return lambda rows, w: (abs(y[rows] - y[rows, None]) @ w).min()


def poisson(y, exposure):
    def loss(rows, w):
        expected = exposure[rows] * (w @ y[rows]) / (w @ exposure[rows])
        return w @ xlogy(y[rows], y[rows] / expected) if y[rows].any() else np.inf

    return loss


def gamma(y):
    return lambda rows, w: w @ np.log(np.average(y[rows], weights=w) / y[rows])


def linear(y, design):
    def loss(rows, w):
        a, b = design[rows] * np.sqrt(w)[:, None], y[rows] * np.sqrt(w)
        return ((b - a @ np.linalg.lstsq(a, b)[0]) ** 2).sum()

    return loss


def _newton(design, w, y, mean_and_variance):
    coefficients = np.zeros(design.shape[1])
    for _ in range(60):
        mean, variance = mean_and_variance(design @ coefficients)
        step = np.linalg.lstsq(design.T * (w * variance) @ design, design.T @ (w * (y - mean)))[0]
        coefficients += step / max(abs(step).max() / 2, 1)
        if abs(step).max() < 1e-6:
            break
    return design @ coefficients


def logistic(y, design):
    def loss(rows, w):
        logits = _newton(design[rows], w, y[rows], lambda x: (expit(x), expit(x) * expit(-x)))
        return w @ (np.logaddexp(0, logits) - y[rows] * logits)

    return loss


def nelson_aalen(times, events, weights):
    """At each row's own time."""
    at_risk = (times >= times[:, None]) @ weights
    return (times <= times[:, None]) @ (events * weights / np.where(at_risk > 0, at_risk, 1))


def hazards(events, baseline, design):
    def loss(rows, w):
        if not events[rows].any():
            return np.inf
        expected = baseline[rows] * np.exp(
            _newton(design[rows], w, events[rows], lambda x: (baseline[rows] * np.exp(x),) * 2)
        )
        return w @ (expected - events[rows] - xlogy(events[rows], expected))

    return loss


def candidate_sides(X, rows, categorical, columns=None):
    """Every way in which a tree may part these rows."""
    for column in range(X.shape[1]) if columns is None else columns:
        if column in categorical:
            members = level_members(X[rows, column])
            for subset in range(1, 2 ** (len(members) - 1)):
                yield members[(subset >> np.arange(len(members))) & 1 == 1].any(axis=0)
        else:
            sides = threshold_sides(buckets_of(ranks_of(X[:, column])[rows]))
            yield from (side for side in sides if not side.all())


def assert_best_splits(
    tree, X, categorical, loss, weights, draws, least_draws, most_depth, tolerance, **more
):
    """Every split is the best there is, each node's impurity is its loss, and a leaf could not be split."""

    def after(rows, left):
        if min(draws[rows[left]].sum(), draws[rows[~left]].sum()) < least_draws:
            return np.inf
        return sum(loss(part, weights[part]) for part in (rows[left], rows[~left]))

    depths, n_splits = {0: 0}, 0
    for node, rows, left in walk(tree, X, np.flatnonzero(draws)):
        own = loss(rows, weights[rows])
        allowed = tolerance * (own + 1e-3 * weights[rows].sum())
        assert tree.n_node_samples[node] == draws[rows].sum()
        assert abs(tree.impurity[node] * weights[rows].sum() - own) <= allowed
        if depths[node] == most_depth:
            continue
        best = min(
            (after(rows, side) for side in candidate_sides(X, rows, categorical, **more)), default=np.inf
        )
        if left is None:
            assert best == np.inf or own <= allowed
        else:
            assert abs(after(rows, left) - best) <= allowed
            depths[tree.children_left[node]] = depths[tree.children_right[node]] = depths[node] + 1
            n_splits += 1
    assert n_splits >= min(most_depth, 3)
