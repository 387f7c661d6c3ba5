"""Quantile regression forests."""

from gpuforest.quantiles.cells import RowFiler
from gpuforest.quantiles.predicting import calibrated, has_quantiles, predict_quantiles
from gpuforest.quantiles.soundness import find_fault

__all__ = ["RowFiler", "calibrated", "find_fault", "has_quantiles", "predict_quantiles"]
