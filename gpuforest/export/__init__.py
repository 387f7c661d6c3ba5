"""A fitted model in the formats of other runtimes. These need the extra `export`."""

from gpuforest.export.encoding import Encoder
from gpuforest.export.onnx_graph import to_onnx
from gpuforest.export.treelite_checkpoint import to_treelite

__all__ = ["Encoder", "to_onnx", "to_treelite"]
