"""Loads the tables that benchmarks run on. README.md says where the public ones come from."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gpuforest.data.generated import higgs_shaped

PUBLIC = (
    *("splice", "ames", "letter", "california", "adult", "diamonds_cut", "fars"),
    *("flights_delayed", "flights_arr_delay", "covertype_cat", "covertype"),
)
HIGGS = "higgs"
HIGGS_TRAINING_ROWS = 1_000_000


def check_tables(parser: argparse.ArgumentParser, folder: Path | None, names: list[str]) -> None:
    """Exit with a usage error if `folder` lacks any of the named public tables."""
    files = [f"{name}.parquet" for name in names if name != HIGGS]
    absent = [file for file in files if not (folder and (folder / file).is_file())]
    if absent:
        parser.error(
            f"--data must name a folder with {', '.join(absent)}. "
            "benchmarks/README.md says where to get the tables; --tables chooses others."
        )


def load(folder: Path, name: str, higgs_rows: int = HIGGS_TRAINING_ROWS) -> tuple[Any, Any]:
    """Return X and y, shuffled. A numeric `target` column means regression, and any other classification."""
    if name == HIGGS:
        X, y = higgs_shaped(higgs_rows * 5 // 4)
        return pd.DataFrame(X).add_prefix("x"), pd.Series(y, dtype="category")
    table = pd.read_parquet(folder / f"{name}.parquet")
    table = table.astype(dict.fromkeys(table.select_dtypes(exclude="number"), "category"))
    table = table.iloc[np.random.default_rng(0).permutation(len(table))].reset_index(drop=True)
    return table.drop(columns="target"), table["target"]


def is_category(column: Any) -> bool:
    return isinstance(column.dtype, pd.CategoricalDtype)


def ordinal(X: Any) -> np.ndarray:
    """Return X as the float32 matrix that peers take, with codes for levels and NaN for missing values."""
    codes = {name: X[name].cat.codes.where(X[name].notna()) for name in X if is_category(X[name])}
    return np.ascontiguousarray(X.assign(**codes).to_numpy(np.float32, na_value=np.nan))
