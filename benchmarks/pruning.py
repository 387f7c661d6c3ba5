"""Measures the effect of ccp_alpha="oob" on the test score, the model's size and the fit time.

The default is the smaller tables. `--tables all` takes about a quarter of an hour of processor time.
"""

import argparse
from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks import tables
from benchmarks.peers import score
from benchmarks.reporting import Target, finish, new_parser, progress
from gpuforest import RandomForestClassifier, RandomForestRegressor
from gpuforest.benchmark.markdown import markdown_table
from gpuforest.benchmark.timing import timed
from gpuforest.cli.parsing import at_least

ALL_TABLES = ("hepatitis", *tables.PUBLIC, "fremtpl2_freq")
SMALL_TABLES = ALL_TABLES[: ALL_TABLES.index("fars") + 1]
# ranger 0.14 with 50 trees, on the same rows: one run, not repeated here.
RANGER_SCORES = {"adult": 0.9128, "fars": 0.6906}
WARM_UP_ROWS = 2000


def measure_table(name: str, arguments: argparse.Namespace) -> dict[str, Any]:
    progress(name)
    X, y = tables.load(arguments.data, name)
    train, test, classifies = slice(len(y) * 4 // 5), slice(len(y) * 4 // 5, None), tables.is_category(y)
    forest: Any = RandomForestClassifier if classifies else RandomForestRegressor
    model = forest(arguments.trees, device="cpu", n_jobs=arguments.threads)
    for alpha in (1e-3, "oob"):
        model.set_params(ccp_alpha=alpha).fit(X[:WARM_UP_ROWS], y[:WARM_UP_ROWS])

    def run(seed: int, alpha: float | str) -> dict[str, float]:
        model.set_params(ccp_alpha=alpha, random_state=seed)
        seconds = timed(lambda: model.fit(X[train], y[train]))[0]
        predicted = model.predict_proba(X[test]) if classifies else model.predict(X[test])
        class_numbers = y.cat.categories.get_indexer(model.classes_) if classifies else None
        return {
            "score": score(y[test], predicted, class_numbers),
            "bytes": model.forest_.nodes.nbytes + model.forest_.records.nbytes,
            "seconds": seconds,
            "pruning_seconds": model.stage_seconds_.get("prune", 0.0),
            "alpha": model.ccp_alpha_,
        }

    pruned = [run(seed, "oob") for seed in range(arguments.seeds)]
    # An alpha of 0 leaves the forest as it was grown.
    whole = [run(seed, 0.0) if result["alpha"] else result for seed, result in enumerate(pruned)]
    before, after = ({key: fmean(run[key] for run in runs) for key in runs[0]} for runs in (whole, pruned))
    return {
        "table": name,
        "unpruned": before["score"],
        "pruned": after["score"],
        "worst_change": min(a["score"] - b["score"] for a, b in zip(pruned, whole, strict=True)),
        "size": after["bytes"] / before["bytes"],
        "extra_time": after["pruning_seconds"] / (after["seconds"] - after["pruning_seconds"]),
        "seconds": after["seconds"],
    }


def as_row(result: dict[str, Any]) -> dict[str, str]:
    return {
        "Table": result["table"],
        "Unpruned": f"{result['unpruned']:.4f}",
        "Pruned": f"{result['pruned']:.4f}",
        "Change": f"{result['pruned'] - result['unpruned']:+.4f}",
        "Worst seed": f"{result['worst_change']:+.4f}",
        "Size": f"{result['size']:.1%}",
        "Extra fit time": f"{result['extra_time']:.0%}",
        "Fit, s": f"{result['seconds']:.3f}",
    }


def targets_of(results: dict[str, dict[str, Any]]) -> list[Target]:
    losses = {name: result["unpruned"] - result["pruned"] for name, result in results.items()}
    times = {name: result["extra_time"] for name, result in results.items()}
    worst, slowest = max(losses, key=losses.__getitem__), max(times, key=times.__getitem__)
    targets = [
        Target("Greatest loss of score", "at most", 0.002, losses[worst], worst),
        Target("Most extra fit time", "at most", 0.3, times[slowest], slowest),
    ]
    for name, peer in RANGER_SCORES.items():
        gap = peer - results[name]["pruned"] if name in results else None
        targets.append(Target(f"Score below ranger's on {name}", "at most", 0.005, gap))
    return targets


def main() -> None:
    parser = new_parser("pruning", __doc__)
    add = parser.add_argument
    add("--data", type=Path, help="the folder of NAME.parquet files; see benchmarks/README.md")
    add("--tables", nargs="+", default=list(SMALL_TABLES), help="or all (default: %(default)s)")
    add("--seeds", type=at_least(1), default=5)
    add("--trees", type=at_least(1), default=50)
    add("--threads", type=at_least(1), help="(default: all cores)")
    arguments = parser.parse_args()
    names = list(ALL_TABLES) if arguments.tables == ["all"] else arguments.tables
    tables.check_tables(parser, arguments.data, names)
    results = {name: measure_table(name, arguments) for name in names}
    finish(
        arguments.out,
        {"trees": arguments.trees, "seeds": arguments.seeds, "tables": results},
        [
            f"{arguments.trees} trees; means of {arguments.seeds} seeds. Scores are AUC, accuracy or R².",
            markdown_table([as_row(result) for result in results.values()]),
        ],
        targets_of(results),
    )


if __name__ == "__main__":
    main()
