"""Tools that explain a fitted forest: permutation importance, out-of-bag results and SHAP values."""

from gpuforest.inspection.importance import PermutationImportance, oob_permutation_importance
from gpuforest.inspection.out_of_bag import OobCurve, oob_curve, oob_predictions
from gpuforest.inspection.shap import shap_values

__all__ = [
    "OobCurve",
    "PermutationImportance",
    "oob_curve",
    "oob_permutation_importance",
    "oob_predictions",
    "shap_values",
]
