"""Converts a fitted estimator to the JSON and arrays of a model file, and back."""

import json
import math
import sys
from collections.abc import Mapping, Set
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from gpuforest._core.types import FastStats, LeafSpec, TreeParams
from gpuforest.data.labels import classes_from_parts, classes_to_parts
from gpuforest.data.schema import Schema
from gpuforest.io.urls import Location, redacted
from gpuforest.model_file.container import (
    ModelFileError,
    as_model_file_error,
    parse_arrays,
    read_contents,
    serialize_arrays,
    write_arrays,
)
from gpuforest.model_file.validation import validate
from gpuforest.tree.forest import Forest, PerTree
from gpuforest.tree.model_state import ModelState
from gpuforest_kernels.layout import NODE_WORDS

_FOREST_ARRAYS = {"nodes": np.uint32, "records": np.int64, "node_starts": np.int64, "record_starts": np.int64}
_SCHEMA, _ATTACHED, _ATTACHED_STARTS, _EXTRAS = "schema/", "attached/", "attached_starts/", "extras/"
_ROWS = "rows/"
_NUMBER_TYPES = {pa.from_numpy_dtype(kind): kind for kind in map(np.dtype, "bhiqBHIQefd")}


# The format's JSON keys, with their types. Each maps to the attribute of the same name.
_FOREST_KEYS = {"n_classes": int, "top_exponent": int, "bottom_exponent": int}
_LEAVES_KEYS = {"n_values": int, "link": str | None, "regressors": tuple, "fills": tuple}
_FAST_STATS_KEYS = dict.fromkeys(("due", "skipped", "exact", "heuristic", "subsets_scored"), int)
_FRAGMENT_KEYS = dict.fromkeys(("first_tree", "shard", "n_shards"), int)
_STATE_KEYS = {
    "target_name": str | None,
    "n_rows": int,
    "root_weight": float,
    "digest": str,
    "device": str,
    "stage_seconds": dict,
    "oob_metric": str | None,
    "output_names": list | None,
}
_TREE_PARAMS_KEYS = {
    "criterion": str,
    "seed": int,
    "max_features": int,
    "n_draws": int | None,
    "max_depth": int | None,
    "min_samples_split": int,
    "min_samples_leaf": int,
    "min_weight_fraction_leaf": float,
    "min_impurity_decrease": float,
    "balance_each_sample": bool,
    "max_exact_levels": int,
    "level_penalty": float,
    "fast": bool,
    "significance": float,
    "max_leaf_nodes": int | None,
    "ccp_alpha": float | str,
    "quantiles": bool,
    "leaf_model": str,
}


class SavedModel(NamedTuple):
    """What a model file holds."""

    estimator: str  # the name of its class
    parameters: dict[str, Any]
    state: ModelState


class Fragment(NamedTuple):
    """Marks a file that holds only some consecutive trees of a model: a shard, or a checkpoint file."""

    first_tree: int
    shard: int = 0
    n_shards: int = 0  # 0 in a checkpoint
    rows: Mapping[str, np.ndarray] = MappingProxyType({})  # a shard's out-of-bag votes and targets, flattened


def write(path: Location, model: SavedModel, fragment: Fragment | None = None) -> None:
    write_arrays(path, _to_arrays(model, fragment))


def to_bytes(model: SavedModel) -> np.ndarray:
    """Return the contents of a whole model's file."""
    return serialize_arrays(_to_arrays(model, None))


def from_bytes(contents: np.ndarray) -> SavedModel:
    """Return the model that `to_bytes` was given. Its trees share the memory of `contents` if aligned."""
    return _parse("The pickled model", pa.py_buffer(contents))[0]


def _to_arrays(model: SavedModel, fragment: Fragment | None) -> dict[str, pa.Array]:
    state, forest = model.state, model.state.forest
    schema_json, schema_arrays = state.schema.to_parts()
    arrays = {_SCHEMA + name: array for name, array in schema_arrays.items()}
    classes_json = None
    if state.classes is not None:
        classes_json, arrays["classes"] = classes_to_parts(state.classes)
    numbers = {name: np.asarray(getattr(forest, name), kind).ravel() for name, kind in _FOREST_ARRAYS.items()}
    for name, (values, starts) in forest.attached.items():
        numbers |= {_ATTACHED + name: values, _ATTACHED_STARTS + name: np.asarray(starts, np.int64)}
    numbers |= {_EXTRAS + name: values for name, values in state.extras.items()}
    if fragment:
        numbers |= {_ROWS + name: values for name, values in fragment.rows.items()}
    arrays |= {name: _to_arrow(name, values) for name, values in numbers.items()}
    score = state.oob_score
    metadata = {
        "estimator": model.estimator,
        "parameters": storable(model.parameters, state),
        "forest": _attributes(forest, _FOREST_KEYS),
        "leaves": _attributes(forest.leaves, _LEAVES_KEYS),
        "schema": schema_json,
        "classes": classes_json,
        "growth": _attributes(state.tree_params, _TREE_PARAMS_KEYS),
        "fast_stats": _attributes(state.fast_stats, _FAST_STATS_KEYS),
        # JSON has no NaN or infinity.
        "oob_score": score if score is None or math.isfinite(score) else str(score),
        "piece": fragment and _attributes(fragment, _FRAGMENT_KEYS),
        **_attributes(state, _STATE_KEYS),
        "root_weight": min(state.root_weight, sys.float_info.max),  # huge weights can overflow
    }
    return {"metadata": pa.array(np.frombuffer(_to_json(metadata).encode(), np.uint8)), **arrays}


def read(path: Location, memory_map: bool) -> SavedModel:
    """Return a whole model. A shard or a checkpoint file is a `ModelFileError`."""
    model, fragment = read_fragment(path, memory_map)
    if fragment is None:
        if isinstance(model.state.tree_params.ccp_alpha, str):
            raise ModelFileError(f"{redacted(path)} is damaged or incomplete: its pruning was never chosen.")
        return model
    if fragment.n_shards:
        raise ModelFileError(
            f"{redacted(path)} is one shard of a model. Join them all with 'gpuforest merge'."
        )
    raise ModelFileError(f"{redacted(path)} is part of a checkpoint. Run its job again to get the model.")


def read_fragment(path: Location, memory_map: bool) -> tuple[SavedModel, Fragment | None]:
    """Return any model file's contents, and where its trees belong if it is a shard or checkpoint file."""
    return _parse(path, read_contents(path, memory_map))


def _parse(path: Location, contents: pa.Buffer) -> tuple[SavedModel, Fragment | None]:
    arrays = parse_arrays(path, contents)
    with as_model_file_error(path):
        metadata = json.loads(_numbers(arrays, "metadata", np.uint8).tobytes())
        state = _state_from(metadata, arrays)
        parameters = dict(metadata["parameters"])
        if isinstance(weights := parameters.get("class_weight"), list):
            labels: Any = [] if state.classes is None else state.classes
            pairs = zip(labels, weights, strict=True)
            parameters["class_weight"] = {label: weight for label, weight in pairs if weight is not None}
        fragment = None
        if metadata.get("piece") is not None:
            rows = {name: _numbers(arrays, _ROWS + name) for name in _names_after(_ROWS, arrays)}
            fragment = Fragment(**_typed(metadata["piece"], _FRAGMENT_KEYS), rows=rows)
        return SavedModel(
            **_typed(metadata, {"estimator": str}), parameters=parameters, state=state
        ), fragment


def storable(parameters: Mapping[str, Any], state: ModelState) -> dict[str, Any]:
    """Return estimator parameters as they would be read back from the file's JSON."""
    stored = {name: _stand_in(name, value, state) for name, value in parameters.items()}
    return dict(json.loads(_to_json(stored)))


def _stand_in(name: str, value: Any, state: ModelState) -> Any:
    """Return what is saved for a parameter: its value, or a substitute if JSON cannot hold that."""
    if hasattr(value, "saved_form"):
        return value.saved_form()
    if isinstance(value, np.random.RandomState | np.random.Generator):
        return state.tree_params.seed
    if name == "oob_score":
        return bool(value)
    if name == "scratch_dir":
        return None  # it belongs to the machine
    if name == "class_weight" and isinstance(value, Mapping) and state.classes is not None:
        # Labels may be of types that JSON lacks.
        return [value.get(label) for label in state.classes]
    return value


def _to_json(value: Any) -> str:
    return json.dumps(value, allow_nan=False, separators=(",", ":"), default=_plain)


def _plain(value: Any) -> Any:
    """Convert a NumPy value, or a collection that is not a list, for JSON."""
    if isinstance(value, Set):
        return sorted(value, key=str)  # the same in every process
    return value.tolist() if hasattr(value, "tolist") else list(value)


def _to_arrow(name: str, values: np.ndarray) -> pa.Array:
    if values.ndim != 1 or values.dtype not in _NUMBER_TYPES.values():
        raise TypeError(f"{name} cannot be saved: it is not a one-dimensional array of integers or floats.")
    return pa.array(np.ascontiguousarray(values))


def _numbers(arrays: Mapping[str, pa.Array], name: str, kind: type | None = None) -> np.ndarray:
    """Return a read-only NumPy view of a stored array, which must have the dtype `kind` if given."""
    array = arrays[name]
    found = _NUMBER_TYPES.get(array.type)
    if found is None or array.null_count or (kind and found != kind):
        raise ValueError(f"{name} is not an array of {kind.__name__ if kind else 'numbers'}")
    # Arrow's to_numpy would import pandas, which is slow. By `str`, a "long long" becomes the usual int64.
    numbers: np.ndarray = np.frombuffer(array.buffers()[1] or b"", found.str, len(array))
    numbers.flags.writeable = False
    return np.require(numbers, requirements="A")


def _names_after(prefix: str, arrays: Mapping[str, pa.Array]) -> list[str]:
    return [name.removeprefix(prefix) for name in arrays if name.startswith(prefix)]


def _attributes(source: object, keys: Mapping[str, Any]) -> dict[str, Any]:
    return {key: getattr(source, key) for key in keys}


def _typed(values: Mapping[str, Any], types: Mapping[str, Any]) -> dict[str, Any]:
    """Return these keys of a JSON object, after checking their types."""
    for name, kind in types.items():
        # To Python a bool is an int, but not to NumPy.
        if not isinstance(values[name], kind) or isinstance(values[name], bool) != (kind is bool):
            raise ValueError(f"{name} has the wrong type")
    return {name: values[name] for name in types}


def _leaves_from(described: Mapping[str, Any]) -> LeafSpec:
    values: dict[str, Any] = {name: tuple(v) if isinstance(v, list) else v for name, v in described.items()}
    leaves = LeafSpec(**values)
    _typed(leaves._asdict(), _LEAVES_KEYS)
    if not all(isinstance(column, int) for column in leaves.regressors):
        raise ValueError("regressors has the wrong type")
    return leaves._replace(fills=tuple(map(float, leaves.fills)))


def _forest_from(metadata: dict[str, Any], arrays: dict[str, pa.Array]) -> Forest:
    words: dict[str, Any] = {name: _numbers(arrays, name, kind) for name, kind in _FOREST_ARRAYS.items()}
    words["nodes"] = words["nodes"].reshape(-1, NODE_WORDS)
    attached = {
        name: PerTree(_numbers(arrays, _ATTACHED + name), _numbers(arrays, _ATTACHED_STARTS + name, np.int64))
        for name in _names_after(_ATTACHED, arrays)
    }
    leaves = _leaves_from(metadata.get("leaves", {}))
    return Forest(**words, **_typed(metadata["forest"], _FOREST_KEYS), leaves=leaves, attached=attached)


def _state_from(metadata: dict[str, Any], arrays: dict[str, pa.Array]) -> ModelState:
    schema_arrays = {name: arrays[_SCHEMA + name] for name in _names_after(_SCHEMA, arrays)}
    forest = _forest_from(metadata, arrays)
    # A field that is newer than the file takes its default.
    settings = {name: kind for name, kind in _TREE_PARAMS_KEYS.items() if name in metadata["growth"]}
    state = ModelState(
        forest=forest,
        schema=Schema.from_parts(metadata["schema"], schema_arrays),
        classes=classes_from_parts(metadata["classes"], arrays["classes"]) if "classes" in arrays else None,
        tree_params=TreeParams(**_typed(metadata["growth"], settings)),
        fast_stats=FastStats(**_typed(metadata["fast_stats"], _FAST_STATS_KEYS)),
        oob_score=None if metadata["oob_score"] is None else float(metadata["oob_score"]),
        extras={name: _numbers(arrays, _EXTRAS + name) for name in _names_after(_EXTRAS, arrays)},
        **_typed(metadata, {name: kind for name, kind in _STATE_KEYS.items() if name in metadata}),
    )
    validate(state)
    return state
