"""What `fit` is given: a table, and vectors with an entry for each of its rows."""

from collections.abc import Mapping
from typing import Any


def open_inputs(X: Any, vectors: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The features, and each vector by the name of its argument."""
    return X, dict(vectors)
