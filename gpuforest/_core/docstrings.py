"""Reading numpydoc docstrings, so that the command line's help can reuse them."""

import inspect
import re

# From the heading to the next underlined heading, or to the end.
_PARAMETERS = re.compile(r"^Parameters\n-+\n(.*?)(?=^\S[^\n]*\n-+$|\Z)", re.MULTILINE | re.DOTALL)


def parameter_docs(docstring: str | None) -> dict[str, tuple[str, str]]:
    """Return {name: (type line, description)} for the Parameters section of a numpydoc docstring.

    Descriptions are dedented and keep their line breaks. An entry such as `a, b : int` is listed under each
    name. The result is empty if there is no such section, or no docstring, as under `python -OO`.
    """
    section = _PARAMETERS.search(inspect.cleandoc(docstring or ""))
    docs = {}
    for header, body in re.findall(r"^(\S.*)((?:\n(?: .*)?$)*)", section[1] if section else "", re.MULTILINE):
        names, _, type_line = header.partition(" : ")
        for name in names.split(","):
            docs[name.strip()] = type_line.strip(), inspect.cleandoc(body).strip()
    return docs
