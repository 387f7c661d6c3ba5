"""Charts of feature importances, the out-of-bag curve and the pruning path."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import pyplot, ticker

from gpuforest._core.checks import check_count
from gpuforest.data.schema import Schema
from gpuforest.plot.style import BLUE, GREY, LITERAL, ORANGE
from gpuforest.postprocess.pruning import pruning_path
from gpuforest.reporting.formatting import ColumnFormatter, count
from gpuforest.reporting.sections import log_spaced_indices, loss_name, top_indices
from gpuforest.tree.model_state import state_of

_NAME_WIDTH = 36
_MAX_BARS = 500
_MAX_POINTS = 2000
_MAX_MARKERS = 40


def _axes(ax: Any, grid: str, height: float = 3.8) -> Any:
    """Return `ax`, or new axes, in the shared style, with grid lines along the axis `grid`."""
    if ax is None:
        ax = pyplot.subplots(figsize=(6.8, height), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(axis=grid, color=GREY, alpha=0.25)
    ax.set_axisbelow(True)
    return ax


def _marker(n_points: int) -> str | None:
    return "." if n_points <= _MAX_MARKERS else None


def plot_importances(
    source: Any, *, max_columns: int = 20, feature_names: Sequence[Any] | None = None, ax: Any = None
) -> Any:
    """Plot the most important columns as horizontal bars.

    Parameters
    ----------
    source : estimator or PermutationImportance
        A fitted model, for its `feature_importances_`; or a result of `oob_permutation_importance`,
        which is drawn with its standard errors.
    max_columns : int, default=20
        How many of the most important columns to show, at most 500.
    feature_names : sequence, optional
        A name for each column. By default the model's names, or x0, x1, ... if it has none.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from gpuforest import RandomForestClassifier
    >>> from gpuforest.plot import plot_importances
    >>> X, y = load_wine(return_X_y=True)
    >>> model = RandomForestClassifier(10, random_state=0).fit(X, y)
    >>> ax = plot_importances(model, max_columns=5)
    >>> len(ax.patches)
    5
    """
    check_count("max_columns", max_columns, 1, _MAX_BARS)
    if hasattr(source, "standard_error"):
        schema = Schema(len(source.names), source.names, {})
        values, errors = source.mean, source.standard_error
        x_label = f"Rise in out-of-bag {loss_name(source)} when shuffled, ± one standard error"
    else:
        schema, values, errors = state_of(source).schema, source.feature_importances_, None
        x_label = "Share of the fall in impurity"
    shown, formatter = top_indices(values, max_columns), ColumnFormatter(schema, feature_names, _NAME_WIDTH)
    ax, rows = _axes(ax, "x", 1.0 + 0.26 * len(shown)), np.arange(len(shown))
    error_bars = {} if errors is None else {"xerr": errors[shown], "ecolor": pyplot.rcParams["text.color"]}
    ax.barh(rows, values[shown], 0.7, color=BLUE, **error_bars)
    ax.set_yticks(rows, [formatter.name(column) for column in shown], **LITERAL)
    ax.set_ylim(len(shown) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    ax.set_xlabel(x_label, **LITERAL)
    if errors is None:
        ax.xaxis.set_major_formatter(ticker.PercentFormatter(1))
        ax.set_xlim(left=0)
    if len(shown) < len(values):
        ax.set_title(f"The first {len(shown):,} of {len(values):,} columns", loc="left", size="medium")
    return ax


def plot_oob_curve(curve: Any, *, label: str | None = None, ax: Any = None) -> Any:
    """Plot the out-of-bag error against the number of trees.

    Parameters
    ----------
    curve : OobCurve
        A result of `gpuforest.inspection.oob_curve`.
    label : str, optional
        The curve's name in the legend. To compare forests, give each a label and the same `ax`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from gpuforest import RandomForestClassifier
    >>> from gpuforest.inspection import oob_curve
    >>> from gpuforest.plot import plot_oob_curve
    >>> X, y = load_wine(return_X_y=True)
    >>> model = RandomForestClassifier(10, random_state=0).fit(X, y)
    >>> plot_oob_curve(oob_curve(model, X, y)).get_ylabel()
    'Out-of-bag error rate'
    """
    if not hasattr(curve, "n_trees"):
        raise TypeError("plot_oob_curve takes the result of gpuforest.inspection.oob_curve(model, X, y).")
    ax = _axes(ax, "y")
    ax.plot(curve.n_trees, curve.error, marker=_marker(len(curve.n_trees)), label=label)
    ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    ax.set_xlabel("Trees")
    ax.set_ylabel(f"Out-of-bag {loss_name(curve)}", **LITERAL)
    if label is not None:
        for text in ax.legend(frameon=False).get_texts():
            text.set(**LITERAL)
    return ax


def plot_pruning_path(source: Any, *, ax: Any = None) -> Any:
    """Plot how cost-complexity pruning trades size for fit.

    Parameters
    ----------
    source : estimator or mapping
        For a model fitted with `ccp_alpha="cv"` or `"oob"`, the plot shows the held-out loss at each size,
        and the size chosen. For any other fitted model, or a result of `cost_complexity_pruning_path`, it
        shows impurity and leaves against `ccp_alpha`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from gpuforest import RandomForestClassifier
    >>> from gpuforest.plot import plot_pruning_path
    >>> X, y = load_wine(return_X_y=True)
    >>> model = RandomForestClassifier(10, random_state=0).fit(X, y)
    >>> plot_pruning_path(model).get_xlabel()
    'ccp_alpha'
    """
    if isinstance(source, Mapping):
        return _plot_path(source, _axes(ax, "y"))
    state = state_of(source)
    if hasattr(source, "pruning_curve_"):
        return _plot_choice(source.pruning_curve_, source.ccp_alpha_, state.forest.n_trees, _axes(ax, "y"))
    return _plot_path(pruning_path(state.forest, state.tree_params.criterion), _axes(ax, "y"))


def _plot_choice(curve: Any, alpha: float, n_trees: int, ax: Any) -> Any:
    """Plot held-out loss against leaves, and mark the chosen `alpha`."""
    leaves, losses, errors = curve.n_leaves, curve.losses, curve.standard_errors
    chosen = int(abs(curve.ccp_alphas - alpha).argmin())
    ax.plot(leaves, losses, color=BLUE, marker=_marker(len(leaves)))
    band = losses - errors, losses + errors
    ax.fill_between(leaves, *band, color=BLUE, alpha=0.15, lw=0, label="± one standard error")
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
    """Plot training impurity, and leaves on a second axis, against `ccp_alpha`."""
    # A large forest has millions of steps, and the last few matter most.
    n_steps = len(path["ccp_alphas"])
    kept = n_steps - 1 - log_spaced_indices(n_steps, _MAX_POINTS)[::-1]
    alphas = path["ccp_alphas"][kept]
    style = {"where": "post", "marker": _marker(n_steps)}
    ax.step(alphas, path["impurities"][kept], color=BLUE, **style)
    ax.set_xlabel("ccp_alpha")
    ax.set_ylabel("Impurity of the leaves, in training", color=BLUE)
    if n_steps > _MAX_MARKERS and alphas[-1] > 0:
        ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(np.quantile(alphas[alphas > 0], 0.01))))
        ax.set_xlim(left=0)
    # scikit-learn's own paths have no leaf counts.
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
