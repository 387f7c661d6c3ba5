"""The model file, which docs/model-file.md specifies."""

from gpuforest.model_file.container import FORMAT_VERSION, ModelFileError, blaming_the_file
from gpuforest.model_file.contents import SavedModel, read, write

__all__ = ["FORMAT_VERSION", "ModelFileError", "SavedModel", "blaming_the_file", "read", "write"]
