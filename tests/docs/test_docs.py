"""Runs each page's Python examples, top to bottom, as a reader would."""

import re
import shutil
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]
PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").glob("*.md"))]
# The tutorial's table is not distributed with the project.
HEPATITIS = CHECKOUT.parent / "shared" / "data" / "hepatitis.parquet"
# These pages compile kinds of job that no quick test needs.
SLOW = ["criteria", "large-data", "model-trees", "tutorial"]
EXAMPLE = re.compile(r"(<!-- not run -->\n+)?```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


def examples_of(page):
    return [code for is_skipped, code in EXAMPLE.findall(page.read_text()) if not is_skipped]


@pytest.mark.filterwarnings("ignore:FigureCanvasAgg is non-interactive")
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.slow] * (page.stem in SLOW))
        for page in PAGES
        if examples_of(page)
    ],
    ids=lambda page: page.name,
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    if page.name == "tutorial.md":
        if not HEPATITIS.exists():
            pytest.skip(f"There is no {HEPATITIS}.")
        shutil.copy(HEPATITIS, tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    names = {"__name__": "example"}
    for number, code in enumerate(examples_of(page), 1):
        exec(compile(code, f"example {number} of {page.name}", "exec"), names)


def anchors_of(page):
    headings = re.findall(
        r"^#+ (.*)", re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL), re.MULTILINE
    )
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page", [*PAGES, *CHECKOUT.glob("*/README.md")], ids=lambda page: str(page.relative_to(CHECKOUT))
)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"
