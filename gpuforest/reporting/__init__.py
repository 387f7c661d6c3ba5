"""A fitted model in words: its description, and a tree's rules. `gpuforest.plot` draws pictures."""

from gpuforest.reporting.description import Description, describe
from gpuforest.reporting.rules import export_text

__all__ = ["Description", "describe", "export_text"]
