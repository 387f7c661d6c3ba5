"""Times permutation importance against scikit-learn's, and SHAP values against the shap package's.

Everything runs on one CPU thread, as the shap package does, and is timed in processor seconds. Both
importances shuffle each column once, over the training rows, with forests of the same settings. The shap
package is given gpuforest's own trees, so the forests are of equal size and the values can be compared.
"""

import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import shap
from sklearn import ensemble
from sklearn.inspection import permutation_importance

import gpuforest
from benchmarks.reporting import Target, finish, new_parser, progress
from benchmarks.tables import HIGGS, check_tables, is_category, load, ordinal
from gpuforest.benchmark.markdown import markdown_table
from gpuforest.benchmark.timing import timed
from gpuforest.cli.parsing import at_least
from gpuforest.inspection import oob_permutation_importance, shap_values

TABLES = "california", "adult", "letter", HIGGS
processor_seconds = partial(timed, clock=time.process_time)


def for_shap(model: Any) -> dict[str, Any]:
    """Return the forest's trees in the dictionary format of `shap.TreeExplainer`."""
    trees = [
        {
            "children_left": tree.children_left,
            "children_right": tree.children_right,
            "children_default": np.where(tree.missing_go_to_left, tree.children_left, tree.children_right),
            "features": tree.feature,
            "thresholds": tree.threshold,
            "values": tree.value[:, 0] / model.n_estimators,
            "node_sample_weight": tree.weighted_n_node_samples,
        }
        for tree in (estimator.tree_ for estimator in model.estimators_)
    ]
    return {"trees": trees}


def compare_importance(model: Any, X: np.ndarray, y: np.ndarray) -> dict[str, Any]:
    kind = getattr(ensemble, type(model).__name__)
    peer = kind(model.n_estimators, max_features=model.max_features_, random_state=0).fit(X, y)
    oob_permutation_importance(model, X, y)  # compiles
    ours = processor_seconds(lambda: oob_permutation_importance(model, X, y))[0]
    theirs = processor_seconds(lambda: permutation_importance(peer, X, y, n_repeats=1, random_state=0))[0]
    return {"gpuforest, s": ours, "scikit-learn, s": theirs, "Times as fast": theirs / ours}


def compare_shap(model: Any, X: np.ndarray) -> dict[str, Any]:
    explainer = shap.TreeExplainer(for_shap(model))
    shap_values(model, X[:1])  # compiles
    ours, values = processor_seconds(lambda: shap_values(model, X))
    theirs, wanted = processor_seconds(lambda: explainer.shap_values(X, check_additivity=False))
    return {
        "Nodes": len(model.forest_.nodes),
        "gpuforest, s": ours,
        "shap, s": theirs,
        "Times as fast": theirs / ours,
        "Largest difference": f"{abs(np.moveaxis(values[..., :-1], -1, 1) - wanted).max():.0e}",
    }


def main() -> None:
    parser = new_parser("inspection", __doc__)
    add = parser.add_argument
    add("--data", type=Path, help="the folder of the public tables")
    add("--tables", nargs="+", default=TABLES)
    add("--rows", type=at_least(100), default=20_000, help="the maximum number of training rows")
    add("--trees", type=at_least(1), default=100)
    add("--explained-rows", type=at_least(1), default=32)
    arguments = parser.parse_args()
    check_tables(parser, arguments.data, arguments.tables)
    importances, explanations = [], []
    for name in arguments.tables:
        progress(name)
        table, target = (part[: arguments.rows] for part in load(arguments.data, name, arguments.rows))
        kind = gpuforest.RandomForestClassifier if is_category(target) else gpuforest.RandomForestRegressor
        X, y = ordinal(table), np.asarray(target.cat.codes if is_category(target) else target)
        model = kind(arguments.trees, random_state=0, device="cpu", n_jobs=1).fit(X, y)
        size = {"Table": name, "Rows": len(X), "Columns": X.shape[1]}
        importances.append(size | compare_importance(model, X, y))
        explanations.append({"Table": name} | compare_shap(model, X[: arguments.explained_rows]))
    slowest = [min(row["Times as fast"] for row in rows) for rows in (importances, explanations)]
    finish(
        arguments.out,
        {"trees": arguments.trees, "importance": importances, "shap": explanations},
        [
            f"Permutation importance, {arguments.trees} trees.",
            markdown_table(importances),
            f"SHAP values of {arguments.explained_rows} rows.",
            markdown_table(explanations),
        ],
        [
            Target("Permutation importance against scikit-learn's, worst table", "at least", 5, slowest[0]),
            Target("SHAP values against the shap package's, worst table", "at least", 3, slowest[1]),
        ],
    )


if __name__ == "__main__":
    main()
