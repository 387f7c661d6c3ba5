"""Measures what FAST saves, against the cost model of Klaschka and Antoch ("Jak rychle pěstovat stromy").

Their relative saving for a categorical feature is RS = (1 - pi - 1/r) / (1 + (nu/tau) / (b r)), where

  pi   is the share of searches that the bound does not skip,
  r    the subsets that a search scores without FAST,
  tau  the nodes that are split, and nu the sum of their rows,
  b    the time to score one subset, over the time to add one row of one feature to a histogram.

It covers only the work on categorical features, and ignores branch and bound. The 75% that they
report, from Siciliano and Mola, is a share of subsets not scored.
"""

import argparse
from functools import cache
from pathlib import Path
from typing import Any

from sklearn.base import clone
from sklearn.tree import DecisionTreeClassifier

import gpuforest
from benchmarks import tables
from benchmarks.jobs import Job, forest, split_totals
from benchmarks.reporting import Target, finish, new_parser, progress
from gpuforest.benchmark.markdown import markdown_table, side_by_side
from gpuforest.benchmark.timing import best_seconds, timed, warm_up
from gpuforest.cli.parsing import at_least

EXHAUSTIVE = {"level_penalty": 0, "max_exact_levels": 16, "max_features": None}
REPORTED_SAVING = 75.0
HEADLINE_TABLE = "fars"
# Short fits need many repeats to show a difference of 3%.
MIN_SECONDS = 2.0


def relative_saving(pi: float, r: float, nu: float, tau: float, b: float) -> float:
    """Return RS, as the module's docstring defines it."""
    return (1 - pi - 1 / r) / (1 + nu / tau / (b * r))


@cache
def unit_costs(n_classes: int) -> tuple[float, float]:
    """Return the seconds to score a subset, and to histogram one cell, by timing pairs of stumps."""

    def stumps(rows: int, columns: int, levels: int, **parameters: Any) -> tuple[float, int]:
        shape = {"columns": columns, "categorical": columns, "levels": [levels], "classes": n_classes}
        model, X, y = Job(rows, shape, max_depth=1).prepare(
            n_estimators=1, n_jobs=1, device="cpu", fast=False, level_penalty=0, **parameters
        )
        seconds = min(model.fit(X, y).stage_seconds_["grow"] for _ in range(5))
        return seconds, model.fast_stats_["subsets_scored"]

    many, few = (stumps(1000, 1, 20, max_exact_levels=limit) for limit in (20, 4))
    rows, columns = 50_000, 25
    wide, narrow = (stumps(rows, columns, 3, max_features=count)[0] for count in (columns, 1))
    return (many[0] - few[0]) / (many[1] - few[1]), (wide - narrow) / (rows * (columns - 1))


def compare(X: Any, y: Any, repeats: int, **parameters: Any) -> dict[str, Any]:
    """Fit a forest with and without FAST, and return the measured and the predicted savings."""
    on = forest(False, device="cpu", **parameters)
    off = clone(on).set_params(fast=False)
    warm_up(on, X, y)
    # Alternate the two, so that a slow spell of the machine affects both.
    pairs: list[tuple[float, float]] = []
    while len(pairs) < repeats or sum(map(sum, pairs)) < MIN_SECONDS:
        pairs.append((timed(lambda: on.fit(X, y))[0], timed(lambda: off.fit(X, y))[0]))
    seconds_on, seconds_off = map(min, zip(*pairs, strict=True))
    if on.fingerprint() != off.fingerprint():
        raise SystemExit("FAST changed the forest.")
    stats, plain = on.fast_stats_, off.fast_stats_
    if not stats["due"] or on.n_classes_ < 3:
        raise SystemExit("The table needs three classes, and a categorical column of three levels.")
    pi, r = 1 - stats["skipped"] / stats["due"], plain["subsets_scored"] / plain["due"]
    (nu, tau), (subset_seconds, row_seconds) = split_totals(on), unit_costs(on.n_classes_)
    b = subset_seconds / row_seconds
    return {
        "Rows": len(y),
        "Trees": on.n_estimators,
        "Searches due": stats["due"],
        "Searches skipped, %": 100 * (1 - pi),
        "Subsets scored, FAST on": stats["subsets_scored"],
        "Subsets scored, FAST off": plain["subsets_scored"],
        "Subsets saved, %": 100 * (1 - stats["subsets_scored"] / plain["subsets_scored"]),
        "Subsets saved in the paper, %": REPORTED_SAVING,
        "Fit, FAST on, s": seconds_on,
        "Fit, FAST off, s": seconds_off,
        "Speed-up": seconds_off / seconds_on,
        "Time saved, %": 100 * (1 - seconds_on / seconds_off),
        "RS, %": 100 * relative_saving(pi, r, nu, tau, b),
        **{"pi": pi, "r": r, "nu": nu, "tau": tau, "b": b},
        "Scoring a subset, ns": 1e9 * subset_seconds,
        "Tallying a row, ns": 1e9 * row_seconds,
    }


def exact_trees(X: Any, y: Any, repeats: int) -> list[dict[str, Any]]:
    """Time one full tree with no heuristic search, with and without `level_penalty`."""
    codes, labels = tables.ordinal(X), y.cat.codes.to_numpy()
    theirs = best_seconds(lambda: DecisionTreeClassifier(random_state=0).fit(codes, labels), repeats)

    def grow(**penalty: Any) -> dict[str, Any]:
        tree = gpuforest.DecisionTreeClassifier(max_exact_levels=64, random_state=0, device="cpu", **penalty)
        clone(tree).set_params(max_depth=1, max_exact_levels=4).fit(X, y)
        seconds = timed(lambda: tree.fit(X, y))[0]
        times = {"Seconds": seconds, "scikit-learn, s": theirs, "Ratio": seconds / theirs}
        return {"level_penalty": float(tree.level_penalty), **times, **tree.fast_stats_}

    return [grow(), grow(level_penalty=0)]


def targets_of(results: dict[str, Any]) -> list[Target]:
    headline = results["exhaustive"].get(HEADLINE_TABLE, {})
    slowest = min(results["default"], key=lambda table: results["default"][table]["Speed-up"])
    slowdown = -results["default"][slowest]["Time saved, %"]
    targets = [
        Target(f"Exhaustive: {name}", "at least", limit, headline.get(name.capitalize()), HEADLINE_TABLE)
        for name, limit in (("subsets saved, %", 95), ("speed-up", 5))
    ]
    for tree in results["exact_trees"]:
        note = f"level_penalty={tree['level_penalty']:g}"
        targets.append(Target("Exact tree: time over scikit-learn's", "under", 100, tree["Ratio"], note))
        targets.append(Target("Exact tree: heuristic searches", "at most", 0, tree["heuristic"], note))
    return [*targets, Target("Defaults: time added by FAST, %, worst table", "at most", 3, slowdown, slowest)]


def parse_arguments() -> argparse.Namespace:
    parser = new_parser("fast", __doc__)
    add, count = parser.add_argument, at_least(1)
    add("--data", type=Path, help="the folder of NAME.parquet files; see benchmarks/README.md")
    add("--tables", nargs="+", default=["splice", HEADLINE_TABLE, "covertype_cat"])
    add("--trees", type=count, default=20, help="at default settings (default: %(default)s)")
    add("--exhaustive-trees", type=count, default=2, help=f"with {EXHAUSTIVE} (default: %(default)s)")
    add("--repeats", type=count, default=3)
    add("--rows", type=at_least(100), help="use only this many rows of each table")
    arguments = parser.parse_args()
    tables.check_tables(parser, arguments.data, arguments.tables)
    return arguments


def main() -> None:
    arguments = parse_arguments()
    results: dict[str, Any] = {"default": {}, "exhaustive": {}, "exact_trees": []}
    for table in arguments.tables:
        progress(table)
        X, y = (part[: arguments.rows] for part in tables.load(arguments.data, table))
        results["default"][table] = compare(X, y, arguments.repeats, n_estimators=arguments.trees)
        trees = arguments.exhaustive_trees
        results["exhaustive"][table] = compare(X, y, arguments.repeats, n_estimators=trees, **EXHAUSTIVE)
        if table == HEADLINE_TABLE:
            results["exact_trees"] = exact_trees(X, y, arguments.repeats)
    parts = [
        *("### Default settings", side_by_side(results["default"])),
        *(f"### Exhaustive: {EXHAUSTIVE}", side_by_side(results["exhaustive"])),
    ]
    if results["exact_trees"]:
        parts += [f"### One exact tree on {HEADLINE_TABLE}", markdown_table(results["exact_trees"])]
    finish(arguments.out, results, parts, targets_of(results))


if __name__ == "__main__":
    main()
