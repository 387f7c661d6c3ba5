"""The JSON that describes an export's columns and classes, and the `Encoder` that uses it to encode rows."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gpuforest._core.optional import require
from gpuforest._core.types import Array
from gpuforest.data.arrays import array_module, on_device_of
from gpuforest.data.labels import classes_from_parts, classes_to_parts
from gpuforest.data.schema import Schema
from gpuforest.fit.tables import open_table
from gpuforest.tree.model_state import ModelState

# The key of the JSON in a Treelite model's attributes or an ONNX model's metadata.
KEY = "gpuforest"
_VERSION = 1


def encoding_of(state: ModelState, dtype: np.dtype) -> dict[str, Any]:
    """Return the JSON content that is stored in an export, for `Encoder` to read."""
    schema, arrays = state.schema.to_parts()
    schema["levels"] = [entry | _as_text(arrays[f"levels.{entry['column']}"]) for entry in schema["levels"]]
    classes = None
    if state.classes is not None:
        classes, labels = classes_to_parts(state.classes)
        classes |= _as_text(labels)
    outputs = state.output_names
    return {"version": _VERSION, "dtype": dtype.name, **schema, "classes": classes, "outputs": outputs}


def _as_text(values: pa.Array) -> dict[str, Any]:
    """Return values as strings, since JSON has no infinities and many readers round 64-bit integers."""
    if pa.types.is_binary(values.type) or pa.types.is_large_binary(values.type):
        return {"type": "binary", "values": [value.hex() for value in values.to_pylist()]}
    if pa.types.is_timestamp(values.type):
        # Dates with a time zone are stored in UTC.
        zone, values = values.type.tz, values.cast(pa.timestamp(values.type.unit))
        return {"type": str(values.type), "zone": zone, "values": values.cast(pa.string()).to_pylist()}
    try:
        entry = {"type": str(values.type), "values": values.cast(pa.large_string()).to_pylist()}
        _from_text(entry)
    except (ValueError, pa.ArrowException):
        # Only class labels have types that Arrow cannot read back, such as decimals.
        return {"type": "string", "values": [str(value) for value in values.to_pylist()]}
    return entry


def _from_text(entry: dict[str, Any]) -> pa.Array:
    """Return the Arrow array that `_as_text` turned into `entry`."""
    if entry["type"] == "binary":
        return pa.array(map(bytes.fromhex, entry["values"]), pa.large_binary())
    type_, values = pa.type_for_alias(entry["type"]), pa.array(entry["values"], pa.large_string())
    values = (values.cast(pa.int64()) if pa.types.is_duration(type_) else values).cast(type_)
    return values.cast(pa.timestamp(type_.unit, entry["zone"])) if entry.get("zone") else values


def _read_encoding(exported: Any) -> dict[str, Any]:
    """Return the encoding stored in anything that `Encoder` accepts, after checking its version."""
    if isinstance(exported, str | os.PathLike):
        if Path(exported).suffix.lower() == ".onnx":
            exported = require("onnx", "export").load(exported, load_external_data=False)
        else:
            exported = require("treelite", "export").Model.deserialize(exported)
    if hasattr(exported, "get_modelmeta"):
        encoding = json.loads(exported.get_modelmeta().custom_metadata_map.get(KEY, "null"))
    elif hasattr(exported, "metadata_props"):
        encoding = json.loads({item.key: item.value for item in exported.metadata_props}.get(KEY, "null"))
    elif hasattr(exported, "get_header_accessor"):
        encoding = json.loads(exported.get_header_accessor().get_field("attributes") or "{}").get(KEY)
    elif isinstance(exported, dict):
        encoding = exported
    else:
        raise TypeError(
            "Encoder takes a Treelite model, an ONNX model or session, the path of one, or another "
            f"Encoder's encoding; not a {type(exported).__name__}."
        )
    if not encoding or "version" not in encoding:
        raise ValueError("This has no gpuforest encoding. Was it made by to_treelite or to_onnx?")
    if (version := encoding["version"]) != _VERSION:
        raise ValueError(f"The export has version {version!r} of the encoding. Upgrade gpuforest.")
    return encoding


class Encoder:
    """Converts tables to the numeric matrix that an exported model takes, using only the export.

    Each row then reaches the same leaves as in gpuforest, missing values and unseen levels included.
    Make one encoder, and use it for every batch.

    Parameters
    ----------
    exported : model, session, path or dict
        A Treelite model, an ONNX model, an ONNX Runtime session, the path of a saved export (read as ONNX
        if it ends in .onnx, and otherwise as Treelite), or the `encoding` of another encoder.

    Attributes
    ----------
    encoding : dict
        The columns' names, levels and scales, and the classes. It can be saved as JSON, and
        `Encoder(encoding)` needs neither ONNX nor Treelite.
    classes : ndarray or None
        A classifier's labels, in the order of its probabilities. None for other models.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from gpuforest import RandomForestClassifier
    >>> from gpuforest.export import Encoder, to_onnx
    >>> X, y = load_wine(return_X_y=True)
    >>> model = RandomForestClassifier(10, random_state=0).fit(X, y)
    >>> Encoder(to_onnx(model)).classes
    array([0, 1, 2])
    """

    def __init__(self, exported: Any) -> None:
        self.encoding = encoding = _read_encoding(exported)
        levels = {f"levels.{entry['column']}": _from_text(entry) for entry in encoding["levels"]}
        self._schema = Schema.from_parts(encoding, levels)
        labels = encoding["classes"]
        self.classes = classes_from_parts(labels, _from_text(labels)) if labels else None

    def encode(self, X: Any) -> Array:
        """Return the rows of `X` as the exported model's input, with codes for levels and seconds for dates.

        Parameters
        ----------
        X : table
            A table with the model's columns, of any kind that `predict` takes.

        Returns
        -------
        array of shape (n_rows, n_columns)
            A C-ordered matrix of the export's `dtype`. It is on the GPU if `X` is.

        Examples
        --------
        >>> from sklearn.datasets import load_wine
        >>> from gpuforest import RandomForestClassifier
        >>> from gpuforest.export import Encoder, to_onnx
        >>> X, y = load_wine(return_X_y=True)
        >>> model = RandomForestClassifier(10, random_state=0).fit(X, y)
        >>> rows = Encoder(to_onnx(model, dtype="float32")).encode(X)
        >>> rows.shape, rows.dtype
        ((178, 13), dtype('float32'))
        """
        table = open_table(X, schema=self._schema, estimator_name="the exported model").table
        block = table.block(0, table.n_rows)
        # A value beyond float32's range becomes infinite, which takes the same branches.
        with on_device_of(block), np.errstate(over="ignore"):
            return array_module(block).array(block, self.encoding["dtype"], order="C")
