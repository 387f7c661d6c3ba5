"""The `Description` that `model.describe()` returns, and its layout as plain text."""

import unicodedata
from collections.abc import Iterator
from pathlib import Path
from textwrap import indent, wrap
from typing import Any

from gpuforest._core.checks import check_count
from gpuforest.io.atomic import atomic_write
from gpuforest.io.urls import Location
from gpuforest.reporting.html import html_fragment, html_page
from gpuforest.reporting.sections import Section, build_sections
from gpuforest.tree.model_state import state_of

_BAR_LENGTH, _FACT_WIDTH = 20, 90


class Description:
    """A report on a fitted model, as returned by the estimators' `describe` method.

    It covers the parameters, the out-of-bag score, each column's importance, splits and levels, the sizes of
    the trees, the searches that FAST skipped, and the top of the first tree. `print` shows it as text, and a
    notebook shows it as tables. It names columns, classes and some levels, so share it as you would those.

    Parameters
    ----------
    title : str
        The heading: the name of the estimator's class.
    sections : list of Section
        The content, which `describe` supplies.

    Notes
    -----
    Beyond 20 million nodes or 2,000 trees, importances, splits and depths are computed from the first trees.
    The description then says so, and omits the fingerprint.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from gpuforest import RandomForestClassifier
    >>> X, y = load_wine(return_X_y=True)
    >>> model = RandomForestClassifier(10, random_state=0).fit(X, y)
    >>> print(model.describe())  # doctest: +ELLIPSIS
    RandomForestClassifier
    <BLANKLINE>
    Model
      Classes      0, 1, 2
      Table        178 rows, 13 columns (0 categorical)
    ...
    """

    def __init__(self, title: str, sections: list[Section]) -> None:
        self._title, self._sections = title, sections

    def __repr__(self) -> str:
        parts = (f"{part.title}\n" + indent("\n".join(_lines(part)), "  ") for part in self._sections)
        return "\n\n".join([self._title, *parts])

    def _repr_html_(self) -> str:
        return html_fragment(self._title, self._sections)

    def to_html(self) -> str:
        """Return the description as a complete HTML page, with no scripts or external resources.

        Returns
        -------
        str
            The page.

        Examples
        --------
        >>> from sklearn.datasets import load_wine
        >>> from gpuforest import RandomForestClassifier
        >>> X, y = load_wine(return_X_y=True)
        >>> model = RandomForestClassifier(10, random_state=0).fit(X, y)
        >>> model.describe().to_html().splitlines()[0]
        '<!DOCTYPE html>'
        """
        return html_page(self._title, self._sections)

    def save(self, path: Location) -> None:
        """Write the description to a file, in UTF-8. If that fails, any existing file is left intact.

        Parameters
        ----------
        path : str or path-like
            A file name or an object-store URL. A name that ends in .txt gets plain text, and any other HTML.

        Examples
        --------
        >>> import tempfile
        >>> from sklearn.datasets import load_wine
        >>> from gpuforest import RandomForestClassifier
        >>> X, y = load_wine(return_X_y=True)
        >>> model = RandomForestClassifier(10, random_state=0).fit(X, y)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     model.describe().save(f"{folder}/report.html")
        """
        with atomic_write(path) as temporary:
            is_text = Path(temporary).suffix.lower() == ".txt"
            temporary.write_text(f"{self}\n" if is_text else self.to_html(), encoding="utf-8")


def describe(
    model: Any, *, importance: Any = None, curve: Any = None, max_columns: int | None = 30
) -> Description:
    """Return a report on a fitted model, to print or save. `model.describe()` does the same.

    Parameters
    ----------
    model : estimator
        A fitted gpuforest tree or forest.
    importance : PermutationImportance, optional
        A result of `oob_permutation_importance` to include.
    curve : OobCurve, optional
        A result of `oob_curve` to include.
    max_columns : int or None, default=30
        How many of the most important columns to list. None lists all.

    Returns
    -------
    Description
        The report.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from gpuforest import RandomForestClassifier
    >>> from gpuforest.reporting import describe
    >>> X, y = load_wine(return_X_y=True)
    >>> model = RandomForestClassifier(10, random_state=0).fit(X, y)
    >>> "the first 3 of 13 columns" in str(describe(model, max_columns=3))
    True
    """
    check_count("max_columns", max_columns, 1, optional=True)
    sections = build_sections(model, state_of(model), importance, curve, max_columns)
    return Description(type(model).__name__, sections)


def _width(text: str) -> int:
    """Return the number of terminal cells that `text` takes up."""
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def _padded(cell: str, width: int, side: str) -> str:
    gap = " " * (width - _width(cell))
    return cell + gap if side == "<" else gap + cell


def _lines(section: Section) -> Iterator[str]:
    """Yield a section's body as lines of text, with aligned columns."""
    rows, alignment = [list(row) for row in (section.header, *section.rows) if row], list(section.alignment)
    if not section.header:
        wrapped = ((label, wrap(fact, _FACT_WIDTH)) for label, fact in rows)
        rows = [["" if at else label, line] for label, lines in wrapped for at, line in enumerate(lines)]
    if section.bars:
        alignment.insert(2, "<")
        for row, bar in zip(rows, [0.0, *section.bars], strict=True):
            row.insert(2, "#" * round(bar * _BAR_LENGTH))
    widths = [max(map(_width, cells)) for cells in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(map(_padded, row, widths, alignment)).rstrip()
    yield from filter(None, (section.listing, section.note))
