"""The model file, which docs/model-file.md specifies."""

from gpuforest.model_file.container import FORMAT_VERSION, ModelFileError, blaming_the_file
from gpuforest.model_file.contents import Piece, SavedModel, read, read_piece, storable, write
from gpuforest.model_file.validation import refuse_faults

__all__ = [
    "FORMAT_VERSION",
    "ModelFileError",
    "Piece",
    "SavedModel",
    "blaming_the_file",
    "read",
    "read_piece",
    "refuse_faults",
    "storable",
    "write",
]
