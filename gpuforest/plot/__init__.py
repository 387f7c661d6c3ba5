"""Matplotlib plots of a fitted model. They need the `plot` extra."""

from gpuforest._core.optional import require

require("matplotlib", "plot")

from gpuforest.plot.charts import plot_importances, plot_oob_curve, plot_pruning_path  # noqa: E402
from gpuforest.plot.tree import plot_tree  # noqa: E402

__all__ = ["plot_importances", "plot_oob_curve", "plot_pruning_path", "plot_tree"]
