"""Summarizes the runs of `benchmarks.peers` as tables and targets."""

from collections.abc import Collection
from statistics import fmean, geometric_mean
from typing import Any

from benchmarks.reporting import Target
from gpuforest.benchmark.markdown import markdown_table

Run = dict[str, Any]

OURS = "gpuforest"
CPU_PEERS = ("sklearn", "sklearn-native", "intelex", "ydf")
MANY_CLASSES = 5

_MEASURES = {
    "fit_seconds": ("Fit, s", 1),
    "predict_seconds": ("Batch predict, ms", 1e3),
    "row_seconds": ("One row, microseconds", 1e6),
    "saved_bytes": ("Saved model, MB", 1e-6),
    "peak_bytes": ("Peak memory added by fit, MB", 1e-6),
}


def by_table(runs: list[Run]) -> dict[str, dict[str, Run]]:
    """Return the runs indexed by table and then by library."""
    tables: dict[str, dict[str, Run]] = {}
    for run in runs:
        tables.setdefault(run["table"], {})[run["library"]] = run
    return tables


def ratios(runs: list[Run], measure: str, peers: Collection[str]) -> dict[str, float]:
    """Return the lowest `measure` among `peers` divided by gpuforest's, for each table that has both."""
    result = {}
    for table, libraries in by_table(runs).items():
        figures = {name: run[measure] for name, run in libraries.items() if run[measure]}
        if OURS in figures and (theirs := [figures[name] for name in peers if name in figures]):
            result[table] = min(theirs) / figures[OURS]
    return result


def score_gains(runs: list[Run], peer: str) -> dict[str, float]:
    """Return gpuforest's mean score minus the peer's for each table, over the seeds that both ran."""
    return {
        table: fmean(
            a - b for a, b in zip(libraries[OURS]["scores"], libraries[peer]["scores"], strict=False)
        )
        for table, libraries in by_table(runs).items()
        if OURS in libraries and peer in libraries
    }


def targets_of(runs: list[Run]) -> list[Target]:
    def mean(name: str, limit: float, figures: dict[str, float], average: Any = geometric_mean) -> Target:
        result = average(figures.values()) if figures else None
        return Target(name, "at least", limit, result, f"tables: {len(figures)}")

    def worst(name: str, comparison: str, limit: float, figures: dict[str, float]) -> Target:
        choose = min if comparison == "at least" else max
        table = choose(figures, key=figures.__getitem__, default="")
        return Target(f"{name}, worst table", comparison, limit, figures.get(table), table)

    def share(measure: str, peer: str, among: list[Run] = runs) -> dict[str, float]:
        return {table: 1 / ratio for table, ratio in ratios(among, measure, [peer]).items()}

    fit = ratios(runs, "fit_seconds", CPU_PEERS)
    intelex_fit = ratios(runs, "fit_seconds", ["intelex"])
    predict = ratios(runs, "predict_seconds", CPU_PEERS)
    size = share("saved_bytes", "sklearn", [run for run in runs if run["classes"] >= MANY_CLASSES])
    return [
        worst("Score minus scikit-learn's", "at least", -0.003, score_gains(runs, "sklearn")),
        mean("Score minus scikit-learn's, mean", 0, score_gains(runs, "sklearn"), fmean),
        mean("Score minus scikit-learn-intelex's, mean", 0, score_gains(runs, "intelex"), fmean),
        mean("Score minus YDF's, mean", -0.002, score_gains(runs, "ydf"), fmean),
        mean("Fit speed over scikit-learn-intelex's, geometric mean", 1.5, intelex_fit),
        mean("Fit speed over the fastest peer's, geometric mean", 3, fit),
        worst("Fit speed over the fastest peer's", "at least", 1.5, fit),
        mean("Predict speed over the fastest peer's, geometric mean", 2, predict),
        worst("One-row time over scikit-learn's", "under", 0.1, share("row_seconds", "sklearn")),
        worst("Saved size over YDF's", "at most", 1.5, share("saved_bytes", "ydf")),
        worst(f"Saved size over scikit-learn's, with {MANY_CLASSES} classes or more", "at most", 0.1, size),
        worst("Peak memory over scikit-learn's", "under", 0.5, share("peak_bytes", "sklearn")),
    ]


def result_tables(runs: list[Run]) -> list[str]:
    tables = by_table(runs)
    scores = [
        {"Table": table} | {name: f"{fmean(run['scores']):.4f}" for name, run in libraries.items()}
        for table, libraries in tables.items()
    ]
    parts = ["### Score: AUC, accuracy or R2", markdown_table(scores)] if scores else []
    for measure, (title, scale) in _MEASURES.items():
        lead = ratios(runs, measure, CPU_PEERS)
        rows = [
            {"Table": table, "Best CPU peer / ours": lead.get(table)}
            | {name: run[measure] and run[measure] * float(scale) for name, run in libraries.items()}
            for table, libraries in tables.items()
        ]
        parts += [f"### {title}", markdown_table(rows)] if rows else []
    return parts
