"""Quantile regression forests."""

from gpuforest.postprocess.quantiles.leaf_samples import RowFiler
from gpuforest.postprocess.quantiles.prediction import calibrated, has_quantiles, predict_quantiles
from gpuforest.postprocess.quantiles.validation import find_fault

__all__ = ["RowFiler", "calibrated", "find_fault", "has_quantiles", "predict_quantiles"]
