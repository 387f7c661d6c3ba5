"""The docstring of `Files` documents every option, and the command line's help is drawn from it."""

import subprocess
import sys
from dataclasses import fields

import pytest

from gpuforest import Files
from gpuforest._core.docstrings import section_entries

DOCSTRING = """Summary.

    Parameters
    ----------
    a, b : int, default=1
        First line
        second line.

        - A list : with a colon.

    c
        Untyped.

    Returns
    -------
    d : int
        Not a parameter.
    """


def test_section_entries_reads_the_parameters_section_only():
    entry = ("int, default=1", "First line\nsecond line.\n\n- A list : with a colon.")
    assert section_entries(DOCSTRING) == {"a": entry, "b": entry, "c": ("", "Untyped.")}
    assert section_entries("Summary.") == section_entries(None) == {}


def test_every_option_is_documented_with_its_default():
    docs = section_entries(Files.__doc__)
    assert list(docs) == [field.name for field in fields(Files)]
    for field in fields(Files)[1:]:
        assert docs[field.name][0].replace('"', "'").endswith(f"default={field.default!r}")


@pytest.mark.parametrize("flags", [[], ["-OO"]])
def test_help_quotes_the_docstring_without_slow_imports(flags):
    script = (
        "import argparse, sys; from gpuforest.cli.files import add_reading_arguments;"
        "parser = argparse.ArgumentParser(); add_reading_arguments(parser); parser.print_help();"
        "sys.exit(len({'numpy', 'pyarrow', 'numba'} & sys.modules.keys()))"
    )
    output = subprocess.check_output([sys.executable, *flags, "-c", script], text=True)
    assert "--date-format FORMAT" in output
    assert ("not ISO 8601, such as %d/%m/%Y" in " ".join(output.split())) == (not flags)
