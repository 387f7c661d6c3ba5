"""Importances, the out-of-bag curve and the pruning path. Each function returns its Axes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import pyplot, ticker

from gpuforest._core.checks import check_count
from gpuforest.data.schema import Schema
from gpuforest.estimators.access import state_of
from gpuforest.plot.style import BLUE, GREY, LITERAL, ORANGE
from gpuforest.postprocess.pruning import pruning_path
from gpuforest.reporting.formatting import Columns, count
from gpuforest.reporting.sections import loss_name, ranked, thinned

_NAME_WIDTH = 36
_MAX_BARS = 500
_MAX_POINTS = 2000
_MAX_MARKERS = 40


def _axes(ax: Any, grid: str, height: float = 3.8) -> Any:
    if ax is None:
        ax = pyplot.subplots(figsize=(6.8, height), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(axis=grid, color=GREY, alpha=0.25)
    ax.set_axisbelow(True)
    return ax


def plot_importances(
    source: Any, *, max_columns: int = 20, feature_names: Sequence[Any] | None = None, ax: Any = None
) -> Any:
    """Bars for the most important columns: of a model, or of the result of `oob_permutation_importance`."""
    check_count("max_columns", max_columns, 1, _MAX_BARS)
    if hasattr(source, "standard_error"):
        schema, values, errors = (
            Schema(len(source.names), source.names, {}),
            source.mean,
            source.standard_error,
        )
        meaning = f"Rise in out-of-bag {loss_name(source)} when shuffled, ± one standard error"
    else:
        schema, values, errors = state_of(source).schema, source.feature_importances_, None
        meaning = "Share of the fall in impurity"
    shown, words = ranked(values, max_columns), Columns(schema, feature_names, _NAME_WIDTH)
    ax, rows = _axes(ax, "x", 1.0 + 0.26 * len(shown)), np.arange(len(shown))
    whiskers = {} if errors is None else {"xerr": errors[shown], "ecolor": pyplot.rcParams["text.color"]}
    ax.barh(rows, values[shown], 0.7, color=BLUE, **whiskers)
    ax.set_yticks(rows, [words.name(column) for column in shown], **LITERAL)
    ax.set_ylim(len(shown) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    ax.set_xlabel(meaning, **LITERAL)
    if errors is None:
        ax.xaxis.set_major_formatter(ticker.PercentFormatter(1))
        ax.set_xlim(left=0)
    if len(shown) < len(values):
        ax.set_title(f"The first {len(shown):,} of {len(values):,} columns", loc="left", size="medium")
    return ax


def plot_oob_curve(curve: Any, *, label: str | None = None, ax: Any = None) -> Any:
    """The result of `oob_curve`. To compare forests, draw each on one `ax` with a `label`."""
    if not hasattr(curve, "n_trees"):
        raise TypeError("plot_oob_curve takes the result of gpuforest.inspection.oob_curve(model, X, y).")
    ax = _axes(ax, "y")
    ax.plot(
        curve.n_trees, curve.error, marker="." if len(curve.n_trees) <= _MAX_MARKERS else None, label=label
    )
    ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    ax.set_xlabel("Trees")
    ax.set_ylabel(f"Out-of-bag {loss_name(curve)}", **LITERAL)
    if label is not None:
        for text in ax.legend(frameon=False).get_texts():
            text.set(**LITERAL)
    return ax


def plot_pruning_path(source: Any, *, ax: Any = None) -> Any:
    """How pruning trades size for fit.

    For a model fitted with ccp_alpha="cv" or "oob": the held-out loss at each size, and the size chosen.
    For any other model, or a result of `cost_complexity_pruning_path`: impurity and leaves against ccp_alpha.
    """
    if isinstance(source, Mapping):
        return _plot_path(source, _axes(ax, "y"))
    state = state_of(source)
    if hasattr(source, "pruning_curve_"):
        return _plot_choice(source.pruning_curve_, source.ccp_alpha_, state.forest.n_trees, _axes(ax, "y"))
    return _plot_path(pruning_path(state.forest, state.tree_params.criterion), _axes(ax, "y"))


def _plot_choice(curve: Any, alpha: float, n_trees: int, ax: Any) -> Any:
    leaves, losses, errors = curve.n_leaves, curve.losses, curve.standard_errors
    chosen = int(abs(curve.ccp_alphas - alpha).argmin())
    ax.plot(leaves, losses, color=BLUE, marker="." if len(leaves) <= _MAX_MARKERS else None)
    ax.fill_between(
        leaves, losses - errors, losses + errors, color=BLUE, alpha=0.15, lw=0, label="± one standard error"
    )
    choice = f"Chosen: {count(round(leaves[chosen]), 'leaf', 'leaves')}, ccp_alpha = {alpha:.3g}"
    ax.plot(leaves[chosen], losses[chosen], "o", color=ORANGE, markersize=9, label=choice)
    if leaves.max() > _MAX_MARKERS:
        ax.set_xscale("log")
        ax.xaxis.set_major_formatter("{x:,.0f}")
        ax.xaxis.set_minor_formatter(ticker.NullFormatter())
    else:
        ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    ax.set_xlabel("Leaves" if n_trees == 1 else "Leaves per tree")
    ax.set_ylabel(f"Held-out {loss_name(curve)}", **LITERAL)
    ax.legend(frameon=False)
    return ax


def _plot_path(path: Mapping[str, np.ndarray], ax: Any) -> Any:
    # A large forest has millions of steps, and the last few matter most.
    n_steps = len(path["ccp_alphas"])
    kept = n_steps - 1 - thinned(n_steps, _MAX_POINTS)[::-1]
    alphas = path["ccp_alphas"][kept]
    style = {"where": "post", "marker": "." if n_steps <= _MAX_MARKERS else None}
    ax.step(alphas, path["impurities"][kept], color=BLUE, **style)
    ax.set_xlabel("ccp_alpha")
    ax.set_ylabel("Impurity of the leaves, in training", color=BLUE)
    if n_steps > _MAX_MARKERS and alphas[-1] > 0:
        ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(np.quantile(alphas[alphas > 0], 0.01))))
        ax.set_xlim(left=0)
    # scikit-learn's own paths have no sizes.
    if "n_leaves" in path:
        sizes, leaves = ax.twinx(), path["n_leaves"][kept]
        sizes.step(alphas, leaves, color=ORANGE, **style)
        sizes.set_ylabel("Leaves", color=ORANGE)
        sizes.spines["top"].set_visible(False)
        if leaves.max() > _MAX_MARKERS:
            sizes.set_yscale("log")
        else:
            sizes.yaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    return ax
