"""Completes the estimators' docstrings, so that each parameter and attribute is described only once."""

import inspect
import re
from textwrap import indent
from typing import TypeVar

from gpuforest._core.docstrings import section_entries

Class = TypeVar("Class", bound=type)


def public_estimator(cls: Class) -> Class:
    """Give an estimator the numpydoc entries of its base classes, and the module name that users import.

    The nearest class's entry wins, and defaults come from the signature. Pickles store the module name, which
    must therefore not be an internal one.
    """
    ours = [base for base in reversed(cls.__mro__) if base.__module__.startswith("gpuforest.")]
    parameters, attributes = (
        {name: entry for base in ours for name, entry in section_entries(base.__doc__, title).items()}
        for title in ("Parameters", "Attributes")
    )
    if cls.__doc__:  # None under `python -OO`
        summary = re.split(r"\n\w+\n---", own := inspect.cleandoc(cls.__doc__))[0]
        lines = [summary, "Parameters\n----------"]
        for name, parameter in inspect.signature(cls).parameters.items():
            kinds, text = parameters[name]
            default = "1/3" if parameter.default == 1 / 3 else repr(parameter.default).replace("'", '"')
            lines.append(f"{name} : {kinds}, default={default}\n{indent(text, '    ')}")
        lines.append("\nAttributes\n----------")
        lines += [f"{name} : {kinds}\n{indent(text, '    ')}" for name, (kinds, text) in attributes.items()]
        cls.__doc__ = "\n".join([*lines, "", own[own.index("Examples\n---") :]])
    cls.__module__ = "gpuforest"
    return cls
