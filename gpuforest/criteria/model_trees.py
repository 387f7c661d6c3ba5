"""A model tree's targets and regressors, as its criterion reads them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuforest._core.types import MAX_REGRESSORS, LeafSpec, Table, Targets, blocks_of
from gpuforest.criteria.survival import EVENT, TIME, Timeline
from gpuforest.criteria.targets import columns_of, encode_outputs, poisson_inputs
from gpuforest.data.arrays import to_host
from gpuforest.data.labels import encode_classes, encode_values
from gpuforest.data.schema import Schema
from gpuforest.tree.forest import exponents_of
from gpuforest_kernels.criteria.constant_models import Bernoulli, Hazard
from gpuforest_kernels.criteria.linear import Linear
from gpuforest_kernels.row_criteria.buffers import room_for
from gpuforest_kernels.row_criteria.likelihood import Logistic, ProportionalHazards

LINKS = {"linear": "identity", "logistic": "logistic", "survival": "exp"}
# A linear leaf may extrapolate to this many bits above the largest target, and a risk lies within 2**±this.
_LINEAR_BITS, _RISK_BITS = 40, 84
_BLOCK_CELLS = 1 << 22
_LARGEST_REGRESSOR = 1e150


def _label(schema: Schema, column: int) -> str:
    return repr(schema.names[column] if schema.names else column)


def find_columns(parameter: str, listed: Sequence[Any], schema: Schema) -> tuple[int, ...]:
    """Names or positions, as positions."""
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


def _read_regressors(
    columns: tuple[int, ...], schema: Schema, table: Table
) -> tuple[np.ndarray, list[float]]:
    """A line for each, in which its median stands for missing values; and those medians."""
    if len(columns) > MAX_REGRESSORS:
        raise ValueError(f"regressors lists {len(columns):,} columns, and the limit is {MAX_REGRESSORS}.")
    for column in columns:
        if schema.is_categorical[column]:
            raise ValueError(
                f"The regressor {_label(schema, column)} is categorical. Split on it, or make it numbers."
            )
    lines, fills = np.empty((len(columns), table.n_rows)), []
    for start, block in blocks_of(table, _BLOCK_CELLS) if columns else ():
        for line, column in zip(lines, columns, strict=True):
            line[start : start + len(block)] = to_host(block[:, column])
    for line, column in zip(lines, columns, strict=True):
        if (is_huge := abs(line) > _LARGEST_REGRESSOR).any():
            row = is_huge.argmax()
            raise ValueError(
                f"The regressor {_label(schema, column)} is too large in row {row}: {line[row]}."
            )
        is_missing = np.isnan(line)
        fills.append(0.0 if is_missing.all() else float(np.median(line[~is_missing])))
        line[is_missing] = fills[-1]
    return lines, fills


def encode_survival(y: Any, n_rows: int) -> np.ndarray:
    """Times and event flags. Of two columns, a boolean first one is the flag, as in scikit-survival."""
    columns = columns_of(y)
    if columns is None or len(columns) != 2:
        raise ValueError("For survival, y must have two columns: the time, and whether the event was seen.")
    values = to_host(encode_outputs(y, n_rows))
    kinds = [str(getattr(column, "dtype", getattr(column, "type", ""))).lower() for column in columns]
    if kinds[0].startswith("bool"):
        values = np.ascontiguousarray(values[:, ::-1])
    if (is_odd := ~np.isin(values[:, EVENT], (0, 1))).any():
        raise ValueError(
            f"The second column of y must be 1 for an event and 0 for a censored row, but row "
            f"{is_odd.argmax()} has {values[is_odd.argmax(), EVENT]}. The time comes first."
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
    """The classes, for a logistic model, and the targets."""
    lines, fills = _read_regressors(regressors, schema, table)
    n_rows, classes, exposure = table.n_rows, None, None
    # The penalty is on coefficients of standardised regressors.
    penalties = (0.0 if model == "linear" else penalty, *(penalty * float(line.var()) for line in lines))
    criterion: Any
    if model == "linear":
        values = to_host(encode_values(y, n_rows))
        top, bottom = exponents_of(values)
        inputs, exponents = np.column_stack([values, *lines]), (min(top + _LINEAR_BITS, 1024), bottom)
        criterion = Linear((0,), penalties)
    elif model == "logistic":
        classes, numbers = encode_classes(y, n_rows)
        if len(classes) != 2:
            raise ValueError(
                f"Only binary classification is supported by model='logistic', but y has {len(classes):,} "
                f"class{'es' * (len(classes) > 1)}."
            )
        values, exponents = to_host(numbers).astype(np.float64), (0, -84)
        inputs = np.column_stack([values, np.ones(n_rows), *lines]) if regressors else values[:, None]
        criterion = Logistic((0,), room_for(n_rows), penalties) if regressors else Bernoulli((0,), penalty)
    else:
        values, exponents = encode_survival(y, n_rows), (_RISK_BITS, -2 * _RISK_BITS)
        events, timeline = values[:, EVENT], Timeline(values)
        if not events.any():
            raise ValueError("Every row of y is censored. A survival model needs some events.")
        # That of all the rows. Each tree replaces it with its own.
        exposure = timeline.exposures(
            timeline.hazards(np.ones(n_rows) if weights is None else to_host(weights))
        )
        inputs = (
            np.column_stack([events, exposure, *lines]) if regressors else poisson_inputs(events, exposure)
        )
        criterion = ProportionalHazards((0,), room_for(n_rows), penalties) if regressors else Hazard((0,))
    leaves = LeafSpec(1 + len(regressors), LINKS[model], regressors, tuple(fills))
    return classes, Targets(
        values, 0, weights, inputs, exposure=exposure, criterion=criterion, leaves=leaves, exponents=exponents
    )
