"""Checks estimator parameters, and resolves them to the numbers that the engine takes."""

import math
import os
import re
import warnings
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple, cast

import numpy as np
from sklearn.utils import check_random_state

from gpuforest._core.types import DEFAULT_SIGNIFICANCE, MAX_EXACT_LEVELS, Targets, TreeParams
from gpuforest.backends import select_backend
from gpuforest.backends.cpu.backend import CpuBackend
from gpuforest.data.arrays import to_host
from gpuforest.engine.trainer import Resources
from gpuforest_kernels.layout import MAX_ROWS
from gpuforest_kernels.shared.routing import MAX_TREES

Parameters = Mapping[str, Any]

# Short enough to pass unharmed through JSON readers that hold every number as a float64.
_DRAWN_SEED_BYTES = 6
_BYTES = re.compile(r"\s*(\d+\.?\d*)\s*([kmgt])(i?)b?\s*", re.IGNORECASE)


class Allowed(NamedTuple):
    """One kind of value that a parameter accepts."""

    description: str
    accepts: Callable[[Any], bool]


def _is_integer(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _is_size(value: Any) -> bool:
    return isinstance(value, Real) and 0 <= float(value) < math.inf


def _integer(lowest: int, highest: int | None = None) -> Allowed:
    if highest is None:
        return Allowed(f"an integer of at least {lowest}", lambda v: _is_integer(v) and v >= lowest)
    return Allowed(
        f"an integer from {lowest} to {highest}", lambda v: _is_integer(v) and lowest <= v <= highest
    )


def _float(description: str, fits: Callable[[Any], bool]) -> Allowed:
    return Allowed(description, lambda v: _is_size(v) and not isinstance(v, Integral) and fits(v))


def words(*options: str) -> list[Allowed]:
    return [Allowed(", ".join(map(repr, options)), lambda v: isinstance(v, str) and v in options)]


_NONE = Allowed("None", lambda v: v is None)
_FLAG = Allowed("a bool", lambda v: isinstance(v, bool | np.bool_))
SIZE = Allowed("a finite number of at least 0", _is_size)
_SHARE = _float("a float above 0 and at n_leaves 1", lambda v: 0 < v <= 1)
WEIGHT_BY_CLASS = [
    Allowed(
        "a dict of finite weights of at least 0",
        lambda v: isinstance(v, Mapping) and all(map(_is_size, v.values())),
    ),
    _NONE,
]

# The data layer checks `categorical_features`, and the back ends check the name of the device.
RULES: dict[str, list[Allowed]] = {
    "n_estimators": [_integer(1, MAX_TREES)],
    "max_depth": [_integer(1), _NONE],
    "min_samples_split": [_integer(2), _SHARE],
    "min_samples_leaf": [_integer(1), _float("a float between 0 and 1", lambda v: 0 < v < 1)],
    "min_weight_fraction_leaf": [Allowed("a number from 0 to 0.5", lambda v: _is_size(v) and v <= 0.5)],
    "min_impurity_decrease": [SIZE],
    "max_leaf_nodes": [_integer(2), _NONE],
    "ccp_alpha": [SIZE, *words("cv", "oob")],
    "significance": [Allowed("a number above 0 and at n_leaves 1", lambda v: _is_size(v) and 0 < v <= 1)],
    "quantiles": [_FLAG],
    "memory_limit": [
        _integer(1),
        Allowed(
            "a size such as '4GB' or '512MiB'", lambda v: isinstance(v, str) and bool(_BYTES.fullmatch(v))
        ),
        _NONE,
    ],
    "scratch_dir": [Allowed("the path of a folder", lambda v: isinstance(v, str | os.PathLike)), _NONE],
    "max_features": [_integer(1), _SHARE, *words("sqrt", "log2"), _NONE],
    "bootstrap": [_FLAG],
    "max_samples": [_integer(1), _float("a float above 0", lambda v: v > 0), _NONE],
    "oob_score": [_FLAG, Allowed("a function of y_true and y_pred", callable)],
    "warm_start": [_FLAG],
    "random_state": [
        _integer(0, 2**64 - 1),
        Allowed(
            "a NumPy RandomState or Generator",
            lambda v: isinstance(v, np.random.RandomState | np.random.Generator),
        ),
        _NONE,
    ],
    "n_jobs": [Allowed("an integer other than 0", lambda v: _is_integer(v) and v != 0), _NONE],
    "verbose": [_integer(0), _FLAG],
    "device": [
        Allowed("'auto', 'cpu', 'cuda', 'cuda:N' or 'cuda:all'", lambda v: isinstance(v, str)),
        Allowed("a list of GPUs", lambda v: isinstance(v, list | tuple)),
    ],
    "fast": [_FLAG],
    "max_exact_levels": [_integer(2, MAX_EXACT_LEVELS)],
    "level_penalty": [SIZE],
    "voting": words("soft", "hard"),
}


def check(owner: str, parameters: Parameters, rules: Mapping[str, list[Allowed]]) -> None:
    """Raise a ValueError that names the first invalid parameter, or combination of parameters."""
    for name, value in parameters.items():
        if name in rules and not any(allowed.accepts(value) for allowed in rules[name]):
            choices = ", or ".join(allowed.description for allowed in rules[name])
            raise ValueError(f"The {name!r} parameter of {owner} must be {choices}. Got {value!r} instead.")
    if not parameters.get("bootstrap"):
        if parameters.get("max_samples") is not None:
            raise ValueError("max_samples needs bootstrap=True: without it, each tree takes every row.")
        if parameters.get("oob_score"):
            raise ValueError("oob_score needs bootstrap=True: without it, no row is out of bag.")
    alpha = parameters.get("ccp_alpha")
    if alpha == ("cv" if "n_estimators" in parameters else "oob"):
        raise ValueError(f"ccp_alpha={alpha!r} is not for {owner}: 'cv' prunes a tree, and 'oob' a forest.")
    if alpha == "oob" and not parameters["bootstrap"]:
        raise ValueError("ccp_alpha='oob' needs bootstrap=True: without it, no row is out of bag.")
    if alpha == "oob" and parameters["warm_start"]:
        raise ValueError(
            "ccp_alpha='oob' cannot be combined with warm_start, since pruning cannot be undone. "
            "Set ccp_alpha to a number, such as the ccp_alpha_ of an earlier fit."
        )


def choose_seed(random_state: Any, kept: int | None) -> int:
    """Return the seed: an integer `random_state`, else the one that an earlier fit `kept`, else a new one."""
    if _is_integer(random_state):
        return int(random_state)
    if kept is not None:
        return kept
    source = random_state or check_random_state(None)
    return int.from_bytes(source.bytes(_DRAWN_SEED_BYTES), "little")


def _count_draws(max_samples: float | None, n_rows: int, total_weight: Callable[[], float]) -> int:
    """Return a bootstrap sample's size. As in scikit-learn, a float is a fraction of the weight."""
    if max_samples is None:
        return n_rows
    is_share = not _is_integer(max_samples)
    wanted = float(max_samples) * total_weight() if is_share else max_samples
    if wanted > MAX_ROWS:
        raise ValueError(f"max_samples={max_samples} asks for over {MAX_ROWS:,} draws a tree, the limit.")
    n_draws = max(int(wanted), 1)
    if is_share and n_draws < max(10, n_rows ** (1 / 3)):
        warnings.warn(
            f"max_samples={max_samples} is a share of the rows' total weight, and comes to only {n_draws} "
            "draws a tree. Give max_samples as an integer to set their number.",
            stacklevel=2,
        )
    return n_draws


def resolve_sample(parameters: Parameters, targets: Targets) -> tuple[int | None, float]:
    """Return the draws in each bootstrap sample (None without a bootstrap), and a tree's total weight."""
    n_rows, weights, groups = len(targets.values), targets.weights, targets.groups

    def total_weight() -> float:
        # On the host, so that the sum is rounded in the same way wherever the weights came from.
        return float(n_rows if weights is None else to_host(weights).sum())

    if not parameters.get("bootstrap"):
        return None, total_weight()
    if groups is None:
        n_draws = _count_draws(parameters["max_samples"], n_rows, total_weight)
        return n_draws, float(n_draws)
    n_groups = int(groups.max()) + 1
    n_draws = _count_draws(parameters["max_samples"], n_groups, lambda: n_groups)
    if n_draws > n_groups:
        raise ValueError(f"max_samples asks for {n_draws:,} draws, but there are only {n_groups:,} groups.")
    return n_draws, total_weight() * n_draws / n_groups


def resolve_resources(parameters: Parameters) -> Resources:
    memory_limit = parse_bytes(parameters["memory_limit"])
    return Resources(parameters["device"], parameters["n_jobs"], memory_limit, parameters["scratch_dir"])


def select_cpu(n_jobs: int | None, memory_limit: int | str | None) -> CpuBackend:
    """Return the backend for steps that run on the host whatever the `device`."""
    return cast(CpuBackend, select_backend("cpu", n_jobs).with_memory_limit(parse_bytes(memory_limit)))


def parse_bytes(size: int | str | None) -> int | None:
    """Return a `memory_limit` such as "4GB" or "512MiB" in bytes."""
    if not isinstance(size, str):
        return None if size is None else int(size)
    check("an estimator", {"memory_limit": size}, RULES)  # it may have been set since the fit
    number, prefix, is_binary = _BYTES.findall(size)[0]
    return int(float(number) * (1024 if is_binary else 1000) ** ("kmgt".index(prefix.lower()) + 1))


def _count_features(max_features: Any, n_columns: int) -> int:
    if max_features is None:
        return n_columns
    if isinstance(max_features, str):
        wanted = math.sqrt(n_columns) if max_features == "sqrt" else math.log2(n_columns)
    else:
        wanted = max_features if _is_integer(max_features) else max_features * n_columns
    return min(max(int(wanted), 1), n_columns)


def _count_rows(count_or_share: float, n_rows: int) -> int:
    count = count_or_share if _is_integer(count_or_share) else math.ceil(count_or_share * n_rows)
    return min(int(count), MAX_ROWS)


def _name_criterion(parameters: Parameters) -> str:
    criterion = parameters.get("criterion") or parameters["model"]
    if hasattr(criterion, "saved_form"):
        return criterion.saved_form()
    return "entropy" if criterion == "log_loss" else str(criterion)


def _describe_leaf_model(parameters: Parameters, targets: Targets) -> str:
    """Return a model tree's settings as text, so that a change in them can be detected."""
    if targets.splittable is None:
        return ""
    unsplit, penalty = np.flatnonzero(~targets.splittable).tolist(), float(parameters["leaf_penalty"])
    return f"regressors {targets.leaves.regressors}, penalty {penalty}, unsplit {unsplit}"


def resolve_tree_params(
    parameters: Parameters, targets: Targets, n_columns: int, n_draws: int | None, seed: int
) -> TreeParams:
    """Turn checked parameters into `TreeParams`, with fractions resolved to counts."""
    n_rows, max_depth = len(targets.values), parameters["max_depth"]
    n_columns = n_columns if targets.splittable is None else max(int(targets.splittable.sum()), 1)
    return TreeParams(
        criterion=_name_criterion(parameters),
        leaf_model=_describe_leaf_model(parameters, targets),
        seed=seed,
        max_features=_count_features(parameters["max_features"], n_columns),
        n_draws=n_draws,
        max_depth=None if max_depth is None else min(int(max_depth), MAX_ROWS),
        min_samples_split=max(_count_rows(parameters["min_samples_split"], n_rows), 2),
        min_samples_leaf=_count_rows(parameters["min_samples_leaf"], n_rows),
        min_weight_fraction_leaf=float(parameters["min_weight_fraction_leaf"]),
        min_impurity_decrease=float(parameters["min_impurity_decrease"]),
        balance_each_sample=n_draws is not None and parameters.get("class_weight") == "balanced_subsample",
        max_exact_levels=int(parameters["max_exact_levels"]),
        level_penalty=float(parameters["level_penalty"]),
        fast=bool(parameters["fast"]),
        significance=float(parameters.get("significance", DEFAULT_SIGNIFICANCE)),
        max_leaf_nodes=None if (n_leaves := parameters["max_leaf_nodes"]) is None else int(n_leaves),
        ccp_alpha=alpha if isinstance(alpha := parameters["ccp_alpha"], str) else float(alpha),
        quantiles=bool(parameters.get("quantiles")),
    )
