"""Runs each kind of CUDA kernel on a small table, for `compute-sanitizer` to watch."""

import warnings

import cupy

from benchmarks.jobs import CATEGORICAL, Job
from gpuforest import ModelForest, inspection

# Enough rows to run the kernels for large nodes, as well as the one for subtrees.
ROWS = 6000
# A memory limit too low for that table and one tree, which forces out-of-core training.
STREAMING_BYTES = 900_000

if __name__ == "__main__":
    warnings.filterwarnings("ignore", "No tree left out")
    # Turn off CuPy's memory pool, in which an overrun into a neighbouring array would go unseen.
    cupy.cuda.set_allocator(None)
    for shape in ({}, CATEGORICAL, CATEGORICAL | {"classes": 0}):
        model, X, y = Job(ROWS, shape).prepare(n_estimators=2, oob_score=True, device="cuda")
        model.fit(X, y).apply(X)
        print(f"{model.device_}: {model.fingerprint()}, training score {model.score(X, y):.4f}")

    model, X, y = Job(ROWS, CATEGORICAL).prepare(n_estimators=2, device="cuda", memory_limit=STREAMING_BYTES)
    print(f"streamed: {model.fit(X, y).fingerprint()}")
    model.set_params(memory_limit=None)
    print(f"SHAP: {inspection.shap_values(model, X[:40]).sum():.4f}")
    print(f"importance: {inspection.oob_permutation_importance(model, X, y).mean.max():.4f}")
    model.set_params(criterion="chi2")
    print(f"chi2: {model.fit(X, y).fingerprint()}")
    linear = ModelForest("linear", [27], n_estimators=2, random_state=0, device="cuda")
    print(f"linear: training score {linear.fit(X, y).score(X, y):.4f}")
