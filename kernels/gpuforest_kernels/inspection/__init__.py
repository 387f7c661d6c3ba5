"""Kernels that explain a fitted forest: SHAP values and permutation importance."""
