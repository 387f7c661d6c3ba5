"""Runs each kind of CUDA kernel on a small table, for `compute-sanitizer` to watch."""

import warnings

import cupy

from benchmarks.jobs import CATEGORICAL, Job

# Enough for both the large nodes' kernels and the subtrees'.
ROWS = 6000

if __name__ == "__main__":
    warnings.filterwarnings("ignore", "No tree left out")
    # An overrun into a neighbour in the pool would go unseen.
    cupy.cuda.set_allocator(None)
    for shape in ({}, CATEGORICAL, CATEGORICAL | {"classes": 0}):
        model, X, y = Job(ROWS, shape).prepare(n_estimators=2, oob_score=True, device="cuda")
        model.fit(X, y).apply(X)
        print(f"{model.device_}: {model.fingerprint()}, training score {model.score(X, y):.4f}")
