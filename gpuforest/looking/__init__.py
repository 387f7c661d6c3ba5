"""A fitted model in words: its description, and a tree's rules. `gpuforest.plot` draws pictures."""

from gpuforest.looking.description import Description, describe
from gpuforest.looking.rules import export_text

__all__ = ["Description", "describe", "export_text"]
