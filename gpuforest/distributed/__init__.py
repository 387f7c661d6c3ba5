"""Fits and predictions on several GPUs, or on a Dask cluster. Dask is imported only for the latter."""
