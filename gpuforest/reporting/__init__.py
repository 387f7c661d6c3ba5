"""Text and HTML reports on a fitted model: its description, and the rules of a tree."""

from gpuforest.reporting.description import Description, describe
from gpuforest.reporting.rules import export_text

__all__ = ["Description", "describe", "export_text"]
