"""The arithmetic between measurements and targets, on figures that can be checked by hand."""

import numpy as np
import pytest

from benchmarks import gpu, kernel_counts, peer_summary
from benchmarks.jobs import Job, split_totals


def run(table, library, cost, scores, classes=2):
    measures = ("fit_seconds", "predict_seconds", "row_seconds", "saved_bytes", "peak_bytes")
    return {"table": table, "library": library, "scores": scores, "classes": classes} | dict.fromkeys(
        measures, cost
    )


def test_peer_targets():
    runs = [
        run("a", "gpuforest", 1, [0.9, 0.8]),
        run("a", "sklearn", 20, [0.7, 0.8]),
        run("a", "intelex", 8, [0.88]),
        run("a", "cuml", 0.1, [0.5]),
        run("b", "gpuforest", 2, [0.6], classes=7),
        run("b", "sklearn", 4, [0.61], classes=7),
        run("b", "intelex", 36, [0.6], classes=7),
        run("without ours", "sklearn", 1, [1.0]),
    ]
    targets = {target.name: target for target in peer_summary.targets_of(runs)}
    for name, expected in {
        "Score minus scikit-learn's, worst table": (-0.01, False, "b"),
        "Score minus scikit-learn's, mean": (0.045, True, "tables: 2"),
        "Score minus scikit-learn-intelex's, mean": (0.01, True, "tables: 2"),
        "Score minus YDF's, mean": (None, None, "tables: 0"),
        "Fit speed over scikit-learn-intelex's, geometric mean": (12, True, "tables: 2"),
        "Fit speed over the fastest peer's, geometric mean": (4, True, "tables: 2"),
        "Fit speed over the fastest peer's, worst table": (2, True, "b"),
        "One-row time over scikit-learn's, worst table": (0.5, False, "b"),
        "Peak memory over scikit-learn's, worst table": (0.5, False, "b"),
    }.items():
        target = targets[name]
        assert (target.result, target.met, target.note) == pytest.approx(expected), name


def test_kernel_counts_leave_out_fixed_costs():
    def profile(trees):
        same = {"atomics": 0, "wavefronts": 0, "longest": 5, "registers": 32, "launches": 1}
        grow = {"issued": 500 * trees, "lanes": 4000 * trees, "sectors": 100 * trees + 7, "stack_bytes": 0}
        fixed = {"issued": 10**6, "lanes": 10**6, "sectors": 10**6, "stack_bytes": 64}
        totals = {"launches": 2, "synchronizations": 1, "D2H copies": trees}
        return {"kernels": {"bin": same | fixed, "grow": same | grow}, "totals": totals}

    job = kernel_counts.difference(profile(2), profile(6), rows=10)
    assert job["synchronizations"] == [3, 7]
    targets = kernel_counts.targets_of("depth10", job)
    assert [(target.result, target.met) for target in targets] == [
        (50, True),
        (320, True),
        (25, False),
        (0, True),
    ]


@pytest.mark.parametrize(
    ("hardware", "rows", "met"),
    [
        ("NVIDIA H100 80GB HBM3", 10**7, True),
        ("NVIDIA H100 80GB HBM3", 10**6, None),
        ("NVIDIA L4", 10**7, None),
    ],
)
def test_gpu_targets_count_only_on_their_card_and_size(hardware, rows, met):
    job = {"hardware": hardware, "rows": rows, "trees": 100, "fit_seconds": 2.0}
    targets = gpu.targets_of({"full": job, "full_categorical": job | {"fit_seconds": 3.0}})
    assert [target.met for target in targets] == [None] * 4 + [met] * 2


def test_relative_saving_follows_from_the_papers_costs():
    pytest.importorskip("pandas")
    from benchmarks.fast import relative_saving

    pi, r, nu, tau, b = 0.25, 127, 50_000, 900, 3.5
    without, with_fast = nu + b * r * tau, nu + b * (1 + pi * r) * tau
    assert relative_saving(pi, r, nu, tau, b) == pytest.approx(1 - with_fast / without)


def test_split_totals_count_each_row_at_each_split_on_its_path():
    model, X, y = Job(200).prepare(n_estimators=2, bootstrap=False, device="cpu")
    paths = model.fit(X, y).decision_path(X)[0]
    n_leaves = sum(len(np.unique(leaves)) for leaves in model.apply(X).T)
    assert split_totals(model) == (paths.sum() - 2 * len(X), n_leaves - 2)
