"""Imports optional dependencies."""

from importlib import import_module
from typing import Any


def require(module: str, extra: str) -> Any:
    """Import and return `module`. If a library is missing, the error names the `extra` that installs it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        message = f"This needs {error.name}. In your clone of gpuforest, run: pip install '.[{extra}]'"
        raise ModuleNotFoundError(message, name=error.name) from error
