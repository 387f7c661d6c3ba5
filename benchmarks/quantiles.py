"""Times quantile forests against the quantile-forest package, on noise that grows with one column."""

from typing import Any

import numpy as np
from joblib import cpu_count
from quantile_forest import RandomForestQuantileRegressor

from benchmarks.reporting import Target, finish, new_parser, progress
from gpuforest import RandomForestRegressor
from gpuforest.benchmark.markdown import markdown_table
from gpuforest.benchmark.timing import timed
from gpuforest.cli.parsing import at_least

QUANTILES = [0.05, 0.5, 0.95]
N_COLUMNS, WARM_UP_ROWS = 9, 1000


def heteroscedastic_table(n_rows: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(seed)
    X = rng.random((n_rows, N_COLUMNS), np.float32)
    return X, rng.normal(2 * np.sin(4 * X[:, 0]) + X[:, 1], 0.2 + 2 * X[:, 0])


def measure(name: str, model: Any, n_rows: int, **options: Any) -> dict[str, Any]:
    progress(name)
    (X, y), (X_test, y_test) = heteroscedastic_table(n_rows, 0), heteroscedastic_table(n_rows, 1)
    predict = getattr(model, "predict_quantiles", model.predict)
    model.fit(X[:WARM_UP_ROWS], y[:WARM_UP_ROWS])
    predict(X_test[:WARM_UP_ROWS], QUANTILES, **options)
    fit_seconds = timed(lambda: model.fit(X, y))[0]
    predict_seconds, quantiles = timed(lambda: predict(X_test, QUANTILES, **options))
    errors = y_test[:, None] - quantiles
    return {
        "Library": name,
        "Least leaf": model.min_samples_leaf,
        "Fit, s": fit_seconds,
        "Predict, s": predict_seconds,
        "Covered by 5-95%": float(np.mean((errors[:, 0] >= 0) & (errors[:, -1] <= 0))),
        "Pinball loss": float(np.mean(errors * (np.array(QUANTILES) - (errors < 0)))),
    }


def main() -> None:
    parser = new_parser("quantiles", __doc__)
    parser.add_argument("--rows", type=at_least(WARM_UP_ROWS), default=50_000, help="to fit, and to predict")
    parser.add_argument("--trees", type=at_least(1), default=100)
    parser.add_argument("--threads", type=at_least(1), default=cpu_count())
    arguments = parser.parse_args()
    common = {"n_estimators": arguments.trees, "n_jobs": arguments.threads}
    common |= {"max_features": 1 / 3, "random_state": 0}
    runs, targets = [], []
    # By default the peer keeps one row of each leaf. Keeping all is Meinshausen's method.
    for peer, leaf, kept in (("quantile-forest, defaults", 1, 1), ("quantile-forest, all rows", 10, None)):
        ours = RandomForestRegressor(quantiles=True, device="cpu", min_samples_leaf=leaf, **common)
        theirs = RandomForestQuantileRegressor(min_samples_leaf=leaf, max_samples_leaf=kept, **common)
        runs += [
            measure("gpuforest", ours, arguments.rows),
            measure(peer, theirs, arguments.rows, weighted_leaves=kept is None),
        ]
        for step in ("Fit", "Predict"):
            ratio = runs[-1][f"{step}, s"] / runs[-2][f"{step}, s"]
            targets.append(Target(f"{step}: times as fast as {peer}", "at least", 3, ratio))
    covered = runs[0]["Covered by 5-95%"]
    targets += [
        Target("Covered by 5-95%", side, limit, covered)
        for side, limit in (("at least", 0.88), ("at most", 0.92))
    ]
    finish(
        arguments.out,
        {"rows": arguments.rows, "trees": arguments.trees, "runs": runs},
        [
            f"{arguments.rows:,} × {N_COLUMNS}, {arguments.trees} trees, {len(QUANTILES)} quantiles.",
            markdown_table(runs),
        ],
        targets,
    )


if __name__ == "__main__":
    main()
