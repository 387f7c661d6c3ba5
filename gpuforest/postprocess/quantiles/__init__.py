"""Quantile regression forests."""

from gpuforest.postprocess.quantiles.leaf_samples import LeafSampleIndexer
from gpuforest.postprocess.quantiles.prediction import calibrated, has_quantiles, predict_quantiles
from gpuforest.postprocess.quantiles.validation import find_error

__all__ = ["LeafSampleIndexer", "calibrated", "find_error", "has_quantiles", "predict_quantiles"]
