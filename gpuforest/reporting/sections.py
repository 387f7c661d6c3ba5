"""Builds the content of a model's description, which `description` lays out as text and `html` as HTML."""

import inspect
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuforest.backends.cpu.node_stats import feature_importances, parents_and_depths
from gpuforest.data.columns import NOTHING
from gpuforest.data.levels import Levels
from gpuforest.data.schema import Schema
from gpuforest.io.urls import redacted
from gpuforest.reporting.formatting import (
    ColumnFormatter,
    as_label,
    as_name,
    count,
    listing,
    percent,
    shorten,
)
from gpuforest.reporting.rules import TreeFormatter, format_rules
from gpuforest.tree.forest import Forest
from gpuforest.tree.model_state import ModelState
from gpuforest_kernels.layout import FEATURE_MASK, LEAF, LINK, TEST

# Beyond these sizes only the first trees are read. All trees are sampled alike, so those are representative.
MAX_NODES_READ = 20_000_000
MAX_TREES_READ = 2_000
_WIDTH = 40
_LEVELS_SHOWN = 4
_CLASSES_SHOWN = 12
_CURVE_ROWS = 6
_LOSSES = {"brier": "Brier score", "poisson_deviance": "Poisson deviance"}


class Section(NamedTuple):
    """One titled part of a description. Saved pickles rely on the names of this class and its fields."""

    title: str
    rows: Sequence[Sequence[str]] = ()
    # Without a header, each row is a label and a fact. With one, `alignment` has < or > for each column.
    header: Sequence[str] = ()
    alignment: str = "<<"
    bars: Sequence[float] = ()  # from 0 to 1: one for each row, drawn after its second cell
    note: str = ""
    listing: str = ""  # preformatted text
    curve: Any = None  # an OobCurve


def build_sections(
    model: Any, state: ModelState, importance: Any, curve: Any, max_columns: int | None
) -> list[Section]:
    """Return the sections that apply to this model, in display order."""
    forest = state.forest
    n_read = int(np.clip(forest.node_starts.searchsorted(MAX_NODES_READ, "right") - 1, 1, MAX_TREES_READ))
    sample = forest.trees(0, n_read)
    source = f"the first {n_read:,} of the {forest.n_trees:,} trees" if n_read < forest.n_trees else ""
    sections = [
        _overview(model, state, with_fingerprint=not source),
        _out_of_bag(model, state),
        curve and _curve(curve),
        _columns(state, sample, source, max_columns),
        importance and _permutation(state, importance, max_columns),
        _trees(forest, sample, source),
        _fast(state),
        _first_tree(model, forest),
    ]
    return [section for section in sections if section]


def _labels(labels: Any) -> str:
    return listing([shorten(as_label(label), _WIDTH) for label in labels[:_CLASSES_SHOWN]], len(labels))


def _overview(model: Any, state: ModelState, with_fingerprint: bool) -> Section:
    forest, schema, tree_params = state.forest, state.schema, state.tree_params
    formatter = ColumnFormatter(schema, width=_WIDTH)
    defaults = inspect.signature(type(model)).parameters
    settings = [
        f"{name}={shorten(as_name(redacted(' '.join(text.splitlines()))), 2 * _WIDTH)}"
        for name, value in model.get_params(deep=False).items()
        if (text := getattr(value, "__name__", None) or repr(value)) != repr(defaults[name].default)
    ]
    columns = f"{count(schema.n_columns, 'column')} ({schema.is_categorical.sum():,} categorical)"
    n_outputs = 1 if forest.n_classes else forest.width
    stages = ", ".join(f"{as_name(name)} {seconds:.2f} s" for name, seconds in state.stage_seconds.items())
    facts = {
        "Target": state.target_name and shorten(as_name(state.target_name), _WIDTH),
        "Classes": state.classes is not None and _labels(state.classes),
        "Outputs": n_outputs > 1 and (_labels(state.output_names or []) or f"{n_outputs:,}"),
        "Regressors": ", ".join(map(formatter.regressor, forest.leaves.regressors)),
        "Table": f"{count(state.n_rows, 'row')}, {columns}",
        "Criterion": as_name(tree_params.criterion),
        "Parameters": ", ".join(settings) or "the defaults",
        "Pruned at": (alpha := getattr(model, "ccp_alpha_", 0)) and f"ccp_alpha={alpha:.4g}",
        "Fitted on": f"{as_name(state.device)}, with seed {tree_params.seed}",
        "Stages": stages,
        "Fingerprint": with_fingerprint and forest.fingerprint(),
    }
    return Section("Model", [(label, fact) for label, fact in facts.items() if fact])


def _out_of_bag(model: Any, state: ModelState) -> Section | None:
    if state.oob_score is None:
        is_possible = state.tree_params.n_draws is not None and hasattr(model, "oob_score")
        return Section("Out of bag", note="Not measured. Fit with oob_score=True.") if is_possible else None
    rows = [("Score", f"{state.oob_score:.4f} ({as_name(model.oob_metric_)})")]
    # Model files do not keep each row's prediction.
    predictions = getattr(model, "oob_decision_function_", getattr(model, "oob_prediction_", None))
    if predictions is not None:
        n_scored = np.count_nonzero(~np.isnan(predictions.reshape(len(predictions), -1)[:, 0]))
        rows.append(("Rows scored", f"{n_scored:,} of {len(predictions):,}"))
    return Section("Out of bag", rows)


def loss_name(result: Any) -> str:
    """Return the display name of the loss of an importance, an out-of-bag curve or a pruning curve."""
    return as_name(_LOSSES.get(result.loss) or result.loss.replace("_", " "))


def _curve(curve: Any) -> Section:
    indices = log_spaced_indices(len(curve.n_trees), _CURVE_ROWS)
    rows = [(f"{curve.n_trees[at]:,}", f"{curve.error[at]:#.4g}", f"{curve.n_rows[at]:,}") for at in indices]
    header = "Trees", loss_name(curve).capitalize(), "Rows scored"
    return Section("Out-of-bag error by number of trees", rows, header, ">>>", curve=curve)


def top_indices(values: np.ndarray, limit: int | None) -> np.ndarray:
    """Return the indices of the `limit` largest values, largest first."""
    return np.argsort(-values, kind="stable")[:limit]


def log_spaced_indices(n: int, limit: int) -> np.ndarray:
    """Return at most `limit` indices of `range(n)`, spaced logarithmically from the first to the last."""
    return np.arange(n) if n <= limit else np.unique(np.geomspace(1, n, limit).round().astype(int)) - 1


def _bars(values: np.ndarray) -> list[float]:
    """Return bar lengths from 0 to 1, relative to the largest value. Negative values and NaN get 0."""
    largest = np.nanmax(values, initial=0)
    return np.nan_to_num(values.clip(0) / (largest or 1)).tolist()


def _truncation_note(n_shown: int, n_columns: int) -> str:
    return f" These are the first {n_shown:,} of {n_columns:,} columns." if n_shown < n_columns else ""


def _columns(state: ModelState, sample: Forest, source: str, limit: int | None) -> Section:
    """Return the table of columns. `source` says which trees `sample` holds, and is empty if it has all."""
    schema, formatter = state.schema, ColumnFormatter(state.schema, width=_WIDTH)
    importances = feature_importances(sample, schema.n_columns, state.tree_params.criterion)
    tests = sample.nodes[:, TEST][sample.nodes[:, LINK] < LEAF]
    n_splits = np.bincount(tests & FEATURE_MASK, minlength=schema.n_columns)
    shown = top_indices(importances, limit)
    rows = [
        (formatter.name(at), percent(importances[at]), f"{n_splits[at]:,}", _contents(schema, at, formatter))
        for at in shown.tolist()
    ]
    note = "Importance is the share of the fall in impurity." + (source and f" The figures are for {source}.")
    note += _truncation_note(len(shown), schema.n_columns)
    header = "Column", "Importance", "Splits", "Holds"
    return Section("Columns", rows, header, "<>><", _bars(importances[shown]), note)


def _contents(schema: Schema, column: int, formatter: ColumnFormatter) -> str:
    """Describe a column's kind of value, or its number of levels and the first few of them."""
    encoder = schema.encoders.get(column)
    if not isinstance(encoder, Levels):
        kind = formatter.scale(column).kind
        return "only missing values" if kind == NOTHING else kind
    n_levels = len(encoder.values)
    shown = [formatter.level(column, code + 1) for code in range(min(n_levels, _LEVELS_SHOWN))]
    shown = shown[: 1 + np.cumsum([len(level) for level in shown[1:]]).searchsorted(_WIDTH - len(shown[0]))]
    pooled = f" and {encoder.n_pooled:,} rare ones pooled" if encoder.n_pooled else ""
    return f"{count(n_levels, 'level')}{pooled}: {', '.join(shown)}{', ...' * (n_levels > len(shown))}"


def _permutation(state: ModelState, importance: Any, limit: int | None) -> Section:
    formatter, mean = ColumnFormatter(state.schema, width=_WIDTH), importance.mean
    if len(mean) != state.schema.n_columns or state.schema.names not in (None, tuple(importance.names)):
        raise ValueError("importance was measured on a model with other columns.")
    shown, errors, largest = top_indices(mean, limit), importance.standard_error, abs(mean).max()
    # The same decimals throughout, so that the numbers line up.
    form = f",.{max(3 - int(np.log10(largest)), 0)}f" if 1e-6 < largest < 1e12 else ".3g"
    rows = [(formatter.name(at), f"{mean[at]:{form}}", f"{errors[at]:{form}}") for at in shown]
    note = f"The rise in out-of-bag {loss_name(importance)} when a column is shuffled."
    note += _truncation_note(len(shown), len(mean))
    header = "Column", "Rise", "Standard error"
    return Section("Permutation importance", rows, header, "<>>", _bars(mean[shown]), note)


def _trees(forest: Forest, sample: Forest, source: str) -> Section:
    leaves = (np.diff(forest.node_starts) + 1) // 2
    depths = [parents_and_depths(sample.tree(at).arrays[0])[1].max() for at in range(sample.n_trees)]

    def spread(values: Any) -> str:
        low, middle, high = (f"{value:,}" for value in np.quantile(values, [0, 0.5, 1], method="lower"))
        return low if low == high else f"median {middle}, from {low} to {high}"

    attached = (item.values for item in forest.attached.values())
    n_bytes = sum(array.nbytes for array in (*forest.arrays, *attached))
    size = f"{n_bytes / 1e6:,.1f} MB" if n_bytes >= 1e6 else f"{n_bytes / 1e3:.1f} kB"
    rows = [
        ("Size", f"{count(forest.n_trees, 'tree')}, {count(len(forest.nodes), 'node')}, {size}"),
        ("Leaves", spread(leaves)),
        ("Depth", spread(depths) + (source and f", in {source}")),
    ]
    return Section("Trees", rows)


def _fast(state: ModelState) -> Section:
    stats = state.fast_stats
    if not stats.due:
        return Section("FAST", note="No search among subsets of levels was recorded.")
    counts = {"Skipped by FAST": stats.skipped, "Exact": stats.exact, "Heuristic": stats.heuristic}
    rows = [(name, percent(n / stats.due), f"{n:,}") for name, n in counts.items()]
    note = f"The searches among subsets of levels scored {count(stats.subsets_scored, 'subset')}."
    note += "" if state.tree_params.fast else " FAST was off."
    bars = [n / stats.due for n in counts.values()]
    return Section("FAST", rows, ("Searches", "Share", "Count"), "<>>", bars, note)


def _first_tree(model: Any, forest: Forest) -> Section:
    title, depth = ("Rules", 4) if forest.n_trees == 1 else ("Top of the first tree", 2)
    tree = TreeFormatter(model, 0, None, digits=4, max_levels=_LEVELS_SHOWN, width=_WIDTH)
    return Section(title, listing=format_rules(tree, 0, depth))
