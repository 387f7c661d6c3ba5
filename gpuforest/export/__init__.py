"""Exports a fitted model to ONNX or Treelite, to serve it elsewhere. This needs the `export` extra."""

from gpuforest.export.encoding import Encoder
from gpuforest.export.onnx_graph import to_onnx
from gpuforest.export.treelite_checkpoint import to_treelite

__all__ = ["Encoder", "to_onnx", "to_treelite"]
