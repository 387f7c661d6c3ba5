"""Times the other criteria on the CPU: against scikit-learn and squared error, and with and without FAST.

With --threads 1 the times are processor time, which other work on the machine disturbs less.
"""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit
from sklearn import ensemble
from sklearn.base import clone
from sklearn.metrics import mean_absolute_error, mean_poisson_deviance

import gpuforest
from benchmarks import tables
from benchmarks.jobs import forest
from benchmarks.reporting import Target, finish, new_parser, progress
from gpuforest.benchmark.markdown import markdown_table
from gpuforest.benchmark.timing import timed
from gpuforest.cli.parsing import at_least
from gpuforest.criteria import log, product

PARTS = "peers", "linear", "fast"
REGRESSORS = [0, 1, 2]
# Fits several estimators, and returns the best time of each.
Timer = Callable[..., list[float]]

GAMMA = gpuforest.Criterion(
    lambda y: y,
    lambda weight, total: -product(weight, log(total / weight)),
    lambda weight, total: total / weight,
)


def make_timer(threads: int, repeats: int) -> Timer:
    clock = time.process_time if threads == 1 else time.perf_counter

    def timer(*entries: tuple[Any, Any, Any, dict[str, Any]]) -> list[float]:
        """Time entries of (estimator, X, y, fit arguments) in alternation. The estimators stay fitted."""
        for model, X, y, fit_arguments in entries:
            if type(model).__module__.startswith("gpuforest"):
                model.set_params(device="cpu")
                clone(model).set_params(n_estimators=1, max_depth=1).fit(X, y, **fit_arguments)
        best = [np.inf] * len(entries)
        for _ in range(repeats):
            for index, (model, X, y, fit_arguments) in enumerate(entries):
                fit = partial(model.set_params(n_jobs=threads).fit, X, y, **fit_arguments)
                best[index] = min(best[index], timed(fit, clock)[0])
        return best

    return timer


def versus_sklearn(timer: Timer, folder: Path, name: str, criterion: str, rows: int, **settings: Any) -> dict:
    X, y = tables.load(folder, name)
    X, y = X[: rows * 5 // 4], y[: rows * 5 // 4].to_numpy(np.float64)
    exposure = X.pop("Exposure").to_numpy() if "Exposure" in X else None
    codes, n = tables.ordinal(X), len(X) * 4 // 5
    settings |= {"criterion": criterion, "max_features": 1 / 3}
    ours, theirs = forest(True, **settings), forest(True, ensemble, **settings)
    if exposure is None:
        seconds = timer((ours, X[:n], y[:n], {}), (theirs, codes[:n], y[:n], {}))
    else:
        # scikit-learn takes an exposure as the weight of a rate.
        given, rates = exposure[:n], y[:n] / exposure[:n]
        seconds = timer(
            (ours, X[:n], y[:n], {"exposure": given}), (theirs, codes[:n], rates, {"sample_weight": given})
        )
    metric = mean_poisson_deviance if criterion == "poisson" else mean_absolute_error
    scale = 1 if exposure is None else exposure[n:]
    return {
        **{"Criterion": criterion, "Table": name, "Rows": n, "Least leaf": ours.min_samples_leaf},
        **{"Ours, s": seconds[0], "scikit-learn, s": seconds[1], "Speed-up": seconds[1] / seconds[0]},
        "Our test loss": metric(y[n:], ours.predict(X[n:]) * scale),
        "Its test loss": metric(y[n:], theirs.predict(codes[n:]) * scale),
    }


def generated(rows: int) -> tuple[np.ndarray, np.ndarray, list[int]]:
    """Return six numeric columns and six of 4 to 12 levels, a predictor of them, and the categorical ones."""
    rng = np.random.default_rng(0)
    numbers, levels = rng.normal(size=(rows, 6)), rng.integers(0, [4, 6, 8, 10, 12, 12], (rows, 6))
    effects = rng.normal(size=(3, 12))
    predictor = numbers[:, 0] * effects[0, levels[:, 1]] + numbers[:, 1] * np.sign(numbers[:, 3]) / 2
    predictor += effects[1, levels[:, 2]] + effects[2, levels[:, 4]] / 2 + np.sin(numbers[:, 4])
    return np.hstack([numbers, levels]), predictor / 2, list(range(6, 12))


def linear_leaves(timer: Timer, name: str, X: Any, y: Any, regressors: list, **settings: Any) -> dict:
    """Time and score linear leaves against constant ones: of the same minimum size, and of one row."""
    linear = gpuforest.ModelForest("linear", regressors, random_state=0, **settings)
    same_leaves = forest(True, min_samples_leaf=linear.min_samples_leaf, **settings)
    n, models = len(X) * 4 // 5, (linear, same_leaves, forest(True, **settings))
    seconds = timer(*((model, X[:n], y[:n], {}) for model in models))
    return {
        **{"Table": name, "Rows": n, "Linear, s": seconds[0], "Squared error, same leaves, s": seconds[1]},
        **{"Ratio": seconds[0] / seconds[1], "Ratio to leaves of one row": seconds[0] / seconds[2]},
        **{
            f"R², {kind}": model.score(X[n:], y[n:])
            for kind, model in zip(("linear", "same leaves", "one row"), models, strict=True)
        },
    }


def fast_savings(timer: Timer, rows: int, trees: int) -> list[dict[str, Any]]:
    """Return the searches, subsets and time that FAST saves with each criterion."""
    (X, predictor, categorical), rng = generated(rows), np.random.default_rng(1)
    noisy = predictor + rng.normal(size=rows) / 2
    classes, flags = np.digitize(noisy, [-1, 0, 1]), rng.random(rows) < expit(2 * predictor)
    survival = np.column_stack([rng.exponential(np.exp(-predictor)), rng.random(rows) < 0.8])
    jobs = {
        **{name: (forest(False, criterion=name), classes) for name in ("gini", "entropy", "chi2")},
        **{name: (forest(True, criterion=name), noisy) for name in ("squared_error", "absolute_error")},
        "poisson": (forest(True, criterion="poisson"), rng.poisson(np.exp(predictor))),
        "two outputs": (forest(True), np.column_stack([noisy, predictor**2])),
        "a user's gamma": (forest(True, criterion=GAMMA), np.exp(noisy)),
        "linear": (gpuforest.ModelForest("linear", REGRESSORS), noisy),
        "logistic": (gpuforest.ModelForest("logistic", REGRESSORS, n_estimators=2, max_depth=4), flags),
        "survival": (gpuforest.ModelForest("survival", REGRESSORS, n_estimators=2, max_depth=4), survival),
    }
    results = []
    for name, (on, y) in jobs.items():
        progress(f"FAST: {name}")
        n_trees = min(on.n_estimators, trees)
        on.set_params(n_estimators=n_trees, categorical_features=categorical, random_state=0)
        off = clone(on).set_params(fast=False)
        seconds = timer((on, X, y, {}), (off, X, y, {}))
        if on.fingerprint() != off.fingerprint():
            raise SystemExit(f"FAST changed the forest for {name}.")
        stats, plain = on.fast_stats_, off.fast_stats_
        results.append(
            {
                **{"Criterion": name, "Trees": on.n_estimators},
                "Searches skipped, %": 100 * stats["skipped"] / stats["due"],
                "Subsets saved, %": 100 * (1 - stats["subsets_scored"] / plain["subsets_scored"]),
                **{"FAST on, s": seconds[0], "FAST off, s": seconds[1]},
                "Time saved, %": 100 * (1 - seconds[0] / seconds[1]),
            }
        )
    return results


def main() -> None:
    parser = new_parser("criteria", __doc__)
    parser.add_argument("--data", type=Path, required=True, metavar="FOLDER")
    parser.add_argument("--threads", type=at_least(1), default=2)
    parser.add_argument("--trees", type=at_least(1), default=50)
    parser.add_argument("--rows", type=at_least(1000), default=100_000, help="maximum training rows")
    parser.add_argument("--repeats", type=at_least(1), default=2)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    given = parser.parse_args()
    tables.check_tables(parser, given.data, ["california", "ames", "fremtpl2_freq"])
    timer, settings = make_timer(given.threads, given.repeats), {"n_estimators": given.trees}
    parts: dict[str, list[dict[str, Any]]] = {}
    targets = []
    if "peers" in given.parts:
        jobs = [(name, "absolute_error", 1) for name in ("california", "ames")]
        jobs += [("california", "poisson", 1), ("fremtpl2_freq", "poisson", 200)]
        parts["peers"] = [
            versus_sklearn(timer, given.data, name, criterion, given.rows, min_samples_leaf=leaf, **settings)
            for name, criterion, leaf in jobs
        ]
        for row in parts["peers"]:
            title = f"{row['Criterion']} on {row['Table']}, times scikit-learn"
            targets.append(Target(title, "at least", 3, row["Speed-up"]))
    if "linear" in given.parts:
        X, predictor, categorical = generated(given.rows * 5 // 4)
        y = predictor + np.random.default_rng(1).normal(size=len(X)) / 2
        parts["linear"] = [
            linear_leaves(
                timer, "california", *tables.load(given.data, "california"), REGRESSORS, **settings
            ),
            linear_leaves(timer, "generated", X, y, REGRESSORS, categorical_features=categorical, **settings),
        ]
        targets += [
            Target(f"Linear over squared error on {row['Table']}", "at most", 5, row["Ratio"])
            for row in parts["linear"]
        ]
    if "fast" in given.parts:
        parts["fast"] = fast_savings(timer, given.rows // 10, -(-given.trees // 5))
    results = {"threads": given.threads, **parts}
    finish(given.out, results, [markdown_table(rows) for rows in parts.values()], targets)


if __name__ == "__main__":
    main()
