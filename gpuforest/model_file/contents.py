"""A fitted estimator as JSON and arrays, and back."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, fields
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from gpuforest.data.labels import classes_from_parts, classes_to_parts
from gpuforest.data.schema import Schema
from gpuforest.fitted import Fitted
from gpuforest.forest import Forest
from gpuforest.model_file.container import FilePath, blaming_the_file, read_arrays, write_arrays
from gpuforest.problem import FastStats, Growth
from gpuforest.structure import find_fault
from gpuforest_kernels.layout import MAX_COLUMNS, NODE_WORDS

_FOREST_ARRAYS = {"nodes": np.uint32, "records": np.int64, "node_starts": np.int64, "record_starts": np.int64}
_FOREST_NUMBERS = ("n_classes", "top_exponent", "bottom_exponent")
_PLAIN_FIELDS: dict[str, Any] = {
    "target_name": str | None,
    "n_rows": int,
    "root_weight": float,
    "digest": str,
    "device": str,
    "stage_seconds": dict,
}
_SCHEMA_PREFIX = "schema/"


class SavedModel(NamedTuple):
    estimator: str  # the name of its class
    parameters: dict[str, Any]
    fitted: Fitted


def write(path: FilePath, model: SavedModel) -> None:
    fitted = model.fitted
    schema_json, schema_arrays = fitted.schema.to_parts()
    arrays = {_SCHEMA_PREFIX + name: array for name, array in schema_arrays.items()}
    classes_json = None
    if fitted.classes is not None:
        classes_json, arrays["classes"] = classes_to_parts(fitted.classes)
    for name, kind in _FOREST_ARRAYS.items():
        arrays[name] = pa.array(np.ascontiguousarray(getattr(fitted.forest, name), kind).reshape(-1))
    score = fitted.oob_score
    metadata = {
        "estimator": model.estimator,
        "parameters": {name: _storable(name, value, fitted) for name, value in model.parameters.items()},
        "forest": {name: getattr(fitted.forest, name) for name in _FOREST_NUMBERS},
        "schema": schema_json,
        "classes": classes_json,
        "growth": asdict(fitted.growth),
        "fast_stats": fitted.fast_stats._asdict(),
        # JSON has no NaN or infinity.
        "oob_score": score if score is None or math.isfinite(score) else str(score),
        **{name: getattr(fitted, name) for name in _PLAIN_FIELDS},
    }
    text = json.dumps(metadata, allow_nan=False, separators=(",", ":"), default=_plain)
    write_arrays(path, {"metadata": pa.array(np.frombuffer(text.encode(), np.uint8)), **arrays})


def read(path: FilePath, memory_map: bool) -> SavedModel:
    arrays = read_arrays(path, memory_map)
    with blaming_the_file(path):
        metadata = json.loads(_numbers(arrays, "metadata", np.uint8).tobytes())
        fitted = _fitted_from(metadata, arrays)
        parameters = dict(metadata["parameters"])
        if isinstance(weights := parameters.get("class_weight"), list):
            labels: Any = [] if fitted.classes is None else fitted.classes
            pairs = zip(labels, weights, strict=True)
            parameters["class_weight"] = {label: weight for label, weight in pairs if weight is not None}
        return SavedModel(metadata["estimator"], parameters, fitted)


def _plain(value: Any) -> Any:
    """NumPy values, and collections that are not lists, for JSON."""
    return value.tolist() if hasattr(value, "tolist") else list(value)


def _storable(name: str, value: Any, fitted: Fitted) -> Any:
    if isinstance(value, np.random.RandomState | np.random.Generator):
        return fitted.growth.seed
    if name == "oob_score":
        return bool(value)
    if name == "class_weight" and isinstance(value, Mapping) and fitted.classes is not None:
        # Labels may be of types that JSON lacks.
        return [value.get(label) for label in fitted.classes]
    return value


def _numbers(arrays: Mapping[str, pa.Array], name: str, kind: type) -> np.ndarray:
    array = arrays[name]
    if array.type != pa.from_numpy_dtype(kind) or array.null_count:
        raise ValueError(f"{name} is not an array of {kind.__name__}")
    # Arrow's to_numpy would import pandas, which is slow.
    numbers: np.ndarray = np.frombuffer(array.buffers()[1] or b"", kind, len(array))
    numbers.flags.writeable = False
    return np.require(numbers, requirements="A")


def _typed(values: Mapping[str, Any], types: Mapping[str, Any]) -> dict[str, Any]:
    for name, kind in types.items():
        if not isinstance(values[name], kind):
            raise ValueError(f"{name} has the wrong type")
    return {name: values[name] for name in types}


def _fitted_from(metadata: dict[str, Any], arrays: dict[str, pa.Array]) -> Fitted:
    schema_arrays = {
        name.removeprefix(_SCHEMA_PREFIX): array
        for name, array in arrays.items()
        if name.startswith(_SCHEMA_PREFIX)
    }
    schema = Schema.from_parts(metadata["schema"], schema_arrays)
    if not 0 < schema.n_columns <= MAX_COLUMNS:
        raise ValueError("the number of columns is out of range")
    words: dict[str, Any] = {name: _numbers(arrays, name, kind) for name, kind in _FOREST_ARRAYS.items()}
    words["nodes"] = words["nodes"].reshape(-1, NODE_WORDS)
    forest = Forest(**words, **_typed(metadata["forest"], dict.fromkeys(_FOREST_NUMBERS, int)))
    if fault := find_fault(forest, schema.is_categorical):
        raise ValueError(fault)
    classes = classes_from_parts(metadata["classes"], arrays["classes"]) if forest.n_classes else None
    if classes is not None and len(classes) != forest.n_classes:
        raise ValueError("its classes do not match its trees")
    # A setting that is newer than the file takes its default.
    settings = {field.name: field.type for field in fields(Growth) if field.name in metadata["growth"]}
    return Fitted(
        forest=forest,
        schema=schema,
        classes=classes,
        growth=Growth(**_typed(metadata["growth"], settings)),
        fast_stats=FastStats(**_typed(metadata["fast_stats"], dict.fromkeys(FastStats._fields, int))),
        oob_score=None if metadata["oob_score"] is None else float(metadata["oob_score"]),
        **_typed(metadata, _PLAIN_FIELDS),
    )
