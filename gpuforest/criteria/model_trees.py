"""Validates a model tree's targets and regressors, and prepares its criterion's inputs."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuforest._core.leaf_models import LEAF_MODELS
from gpuforest._core.types import MAX_REGRESSORS, LeafSpec, Table, Targets, blocks_of
from gpuforest.backends.cpu.criteria import poisson_inputs
from gpuforest.criteria.survival import EVENT, TIME, BaselineEstimator, Timeline
from gpuforest.criteria.targets import columns_of, encode_outputs
from gpuforest.data.arrays import to_host
from gpuforest.data.labels import encode_classes, encode_values
from gpuforest.data.schema import Schema
from gpuforest.tree.forest import exponents_of
from gpuforest_kernels.criteria.constant_models import Bernoulli, Hazard
from gpuforest_kernels.criteria.linear import Linear
from gpuforest_kernels.row_criteria.buffers import buffer_capacity
from gpuforest_kernels.row_criteria.likelihood import Logistic, ProportionalHazards

_LINEAR_BITS = 40  # a linear leaf may extrapolate to 2**this times the largest target
_RISK_BITS = 84  # a relative risk lies within 2**±this
_BLOCK_CELLS = 1 << 22
_MAX_REGRESSOR_VALUE = 1e150


def find_columns(parameter: str, listed: Sequence[Any], schema: Schema) -> tuple[int, ...]:
    """Return the positions of the columns that `parameter` lists by name or by position."""
    position: dict[Any, int] = {name: index for index, name in enumerate(schema.names or ())}
    columns = []
    for item in listed:
        is_position = isinstance(item, int | np.integer) and not isinstance(item, bool)
        if not (0 <= item < schema.n_columns if is_position else isinstance(item, str) and item in position):
            raise ValueError(f"{parameter} lists {item!r}, which is not a column of X.")
        columns.append(int(item) if is_position else position[item])
    if len(set(columns)) < len(columns):
        raise ValueError(f"{parameter} lists a column twice.")
    return tuple(columns)


def _read_regressors(columns: tuple[int, ...], schema: Schema, table: Table) -> tuple[np.ndarray, tuple]:
    """Return the (regressors, rows) values with each one's median in place of NaN, and those medians."""
    if len(columns) > MAX_REGRESSORS:
        raise ValueError(f"regressors lists {len(columns):,} columns, and the limit is {MAX_REGRESSORS}.")
    names = [schema.names[column] if schema.names else column for column in columns]
    for column, name in zip(columns, names, strict=True):
        if schema.is_categorical[column]:
            raise ValueError(f"The regressor {name!r} is categorical. Split on it, or make it numbers.")
    design, medians = np.empty((len(columns), table.n_rows)), []
    for start, block in blocks_of(table, _BLOCK_CELLS) if columns else ():
        for values, column in zip(design, columns, strict=True):
            values[start : start + len(block)] = to_host(block[:, column])
    for values, name in zip(design, names, strict=True):
        if (is_huge := abs(values) > _MAX_REGRESSOR_VALUE).any():
            row = is_huge.argmax()
            raise ValueError(f"The regressor {name!r} is too large in row {row}: {values[row]}.")
        is_missing = np.isnan(values)
        medians.append(0.0 if is_missing.all() else float(np.median(values[~is_missing])))
        values[is_missing] = medians[-1]
    return design, tuple(medians)


def encode_survival(y: Any, n_rows: int) -> np.ndarray:
    """Return `y` as a (rows, 2) matrix of times and event flags.

    The time comes first in `y`, unless its first column is boolean, as in scikit-survival.
    """
    columns = columns_of(y)
    if columns is None or len(columns) != 2:
        raise ValueError("For survival, y must have two columns: the time, and whether the event was seen.")
    values = to_host(encode_outputs(y, n_rows))
    if str(getattr(columns[0], "dtype", getattr(columns[0], "type", ""))).lower().startswith("bool"):
        values = np.ascontiguousarray(values[:, ::-1])
    if (is_bad := ~np.isin(values[:, EVENT], (0, 1))).any():
        raise ValueError(
            f"The second column of y must be 1 for an event and 0 for a censored row, but row "
            f"{is_bad.argmax()} has {values[is_bad.argmax(), EVENT]}. The time comes first."
        )
    if values[:, TIME].min() < 0:
        raise ValueError(f"The time in row {values[:, TIME].argmin()} of y is negative.")
    return values


def model_targets(
    model: str,
    y: Any,
    weights: Any,
    regressors: tuple[int, ...],
    penalty: float,
    schema: Schema,
    table: Table,
) -> tuple[np.ndarray | None, Targets]:
    """Return the class labels (None unless the model is logistic) and the targets of a model tree."""
    design, fills = _read_regressors(regressors, schema, table)
    n_rows, capacity = table.n_rows, buffer_capacity(table.n_rows)
    leaves = LeafSpec(1 + len(regressors), LEAF_MODELS[model].link, regressors, fills)
    classes = exposure = preparer = None
    # The penalty applies to the coefficients of standardised regressors.
    penalties = (0.0 if model == "linear" else penalty, *(penalty * float(column.var()) for column in design))
    criterion: Any
    if model == "linear":
        values = to_host(encode_values(y, n_rows))
        top, bottom = exponents_of(values)
        inputs, exponents = np.column_stack([values, *design]), (min(top + _LINEAR_BITS, 1024), bottom)
        criterion = Linear((0,), penalties)
    elif model == "logistic":
        classes, numbers = encode_classes(y, n_rows)
        if len(classes) != 2:
            raise ValueError(
                f"Only binary classification is supported by model='logistic', but y has {len(classes):,} "
                f"class{'es' * (len(classes) > 1)}."
            )
        values, exponents = to_host(numbers).astype(np.float64), (0, -84)
        inputs = np.column_stack([values, np.ones(n_rows), *design]) if regressors else values[:, None]
        criterion = Logistic((0,), capacity, penalties) if regressors else Bernoulli((0,), penalty)
    else:
        values, exponents = encode_survival(y, n_rows), (_RISK_BITS, -2 * _RISK_BITS)
        events, timeline = values[:, EVENT], Timeline(values)
        if not events.any():
            raise ValueError("Every row of y is censored. A survival model needs some events.")
        # Losses use the baseline of all the rows. Each tree grows with that of its own bootstrap sample.
        row_weights = np.ones(n_rows) if weights is None else to_host(weights)
        exposure, preparer = timeline.exposures(timeline.hazards(row_weights)), BaselineEstimator
        if regressors:
            inputs = np.column_stack([events, exposure, *design])
            criterion = ProportionalHazards((0,), capacity, penalties)
        else:
            inputs, criterion = poisson_inputs(events, exposure), Hazard((0,))
    targets = Targets(values, 0, weights, inputs, exposure=exposure, criterion=criterion, leaves=leaves)
    return classes, targets._replace(exponents=exponents, tree_preparer=preparer)
