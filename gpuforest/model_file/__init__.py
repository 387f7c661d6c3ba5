"""The model file, which docs/internals.md specifies."""

from gpuforest.model_file.container import FORMAT_VERSION, ModelFileError, as_model_file_error
from gpuforest.model_file.contents import (
    Fragment,
    SavedModel,
    from_bytes,
    read,
    read_fragment,
    storable,
    to_bytes,
    write,
)
from gpuforest.model_file.validation import validate

__all__ = [
    "FORMAT_VERSION",
    "Fragment",
    "ModelFileError",
    "SavedModel",
    "as_model_file_error",
    "from_bytes",
    "read",
    "read_fragment",
    "storable",
    "to_bytes",
    "validate",
    "write",
]
