"""Reading numpydoc docstrings, so that the command line's help can reuse them."""

import inspect
import re


def section_entries(docstring: str | None, title: str = "Parameters") -> dict[str, tuple[str, str]]:
    """Return {name: (type line, description)} for one section of a numpydoc docstring.

    Descriptions are dedented and keep their line breaks. An entry such as `a, b : int` is listed under each
    name. The result is empty if there is no such section, or no docstring, as under `python -OO`.
    """
    # From the heading to the next underlined heading, or to the end.
    section = re.search(rf"(?ms)^{title}\n-+\n(.*?)(?=^\S[^\n]*\n-+$|\Z)", inspect.cleandoc(docstring or ""))
    docs = {}
    for header, body in re.findall(r"^(\S.*)((?:\n(?: .*)?$)*)", section[1] if section else "", re.MULTILINE):
        names, _, type_line = header.partition(" : ")
        for name in re.split(r",(?![^(]*\))", names):
            docs[name.strip()] = type_line.strip(), inspect.cleandoc(body).strip()
    return docs
