"""Lays out a description as HTML. All text that comes from a model passes through `escape`."""

from collections.abc import Iterator, Sequence
from html import escape
from typing import Any

import numpy as np

from gpuforest.reporting.formatting import number
from gpuforest.reporting.sections import Section, log_spaced_indices, loss_name

# Selectors are scoped, and colours inherited or translucent, to suit both light and dark notebooks.
_STYLE = """
.gpuforest {font: 14px/1.45 system-ui, sans-serif; max-width: 62em; --line: #8884; --ink: #3b82c4}
.gpuforest h1 {font-size: 1.6em; margin: .3em 0}
.gpuforest h2 {font-size: 1.1em; margin: 1.6em 0 .4em; border-bottom: 2px solid var(--line)}
.gpuforest section, .gpuforest pre {overflow-x: auto; print-color-adjust: exact}
.gpuforest table {border-collapse: collapse; table-layout: auto; margin: 0; font-size: 1em; color: inherit}
.gpuforest tr {background: none !important}
.gpuforest th, .gpuforest td {padding: .2em 1.4em .2em 0; text-align: left; vertical-align: top; border: 0}
.gpuforest th {font-weight: 600}
.gpuforest th, .gpuforest td:first-child {white-space: nowrap}
.gpuforest thead ~ tbody td {border-top: 1px solid var(--line)}
.gpuforest th + td {overflow-wrap: anywhere}
.gpuforest .number {text-align: right; font-variant-numeric: tabular-nums; white-space: nowrap}
.gpuforest .bar {width: 12em; min-width: 5em}
.gpuforest .bar div {height: .9em; margin-top: .3em; border-radius: 2px; background: var(--ink)}
.gpuforest p {margin: .5em 0; opacity: .75}
.gpuforest pre {margin: 0; padding: .7em; font-size: .92em; background: #8881; white-space: pre}
.gpuforest svg {display: block; width: 100%; max-width: 44em; margin-bottom: .6em}
.gpuforest svg text {fill: currentColor; font-size: 12px}
"""
_CURVE_POINTS = 500
# The edges of the curve's plotting area, in SVG units.
_LEFT, _RIGHT, _TOP, _BOTTOM = 70, 600, 26, 190


def html_page(title: str, sections: Sequence[Section]) -> str:
    """Return a complete HTML document, whose security policy forbids scripts and external resources."""
    return f"""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>{escape(title)}</title>
</head>
<body style="max-width: 55em; margin: 1.5em auto; padding: 0 1em">
{html_fragment(title, sections)}
</body>
</html>
"""


def html_fragment(title: str, sections: Sequence[Section]) -> str:
    """Return a self-contained `div`, as a notebook displays it."""
    body = "\n".join(line for section in sections for line in _section(section))
    # The last two classes keep a notebook from typesetting `$x$` as mathematics.
    opening = '<div class="gpuforest tex2jax_ignore mathjax_ignore">'
    return f"{opening}\n<style>{_STYLE}</style>\n<h1>{escape(title)}</h1>\n{body}\n</div>"


def _section(section: Section) -> Iterator[str]:
    yield f"<section><h2>{escape(section.title)}</h2>"
    if section.curve is not None:
        yield from _curve(section.curve)
    if section.header:
        yield from _table(section)
    elif section.rows:
        facts = (f"<tr><th>{escape(label)}</th><td>{escape(fact)}</td></tr>" for label, fact in section.rows)
        yield from ("<table>", *facts, "</table>")
    if section.listing:
        yield f"<pre>{escape(section.listing)}</pre>"
    if section.note:
        yield f"<p>{escape(section.note)}</p>"
    yield "</section>"


def _table(section: Section) -> Iterator[str]:
    def row(tag: str, texts: Sequence[str], bar: str) -> str:
        kinds = (' class="number"' if side == ">" else "" for side in section.alignment)
        cells = [f"<{tag}{kind}>{escape(text)}</{tag}>" for text, kind in zip(texts, kinds, strict=True)]
        return f"<tr>{''.join([*cells[:2], bar, *cells[2:]])}</tr>"

    bars = [f'<td class="bar"><div style="width: {bar:.1%}"></div></td>' for bar in section.bars]
    yield f"<table><thead>{row('th', section.header, '<th></th>' if bars else '')}</thead><tbody>"
    for texts, bar in zip(section.rows, bars or [""] * len(section.rows), strict=True):
        yield row("td", texts, bar)
    yield "</tbody></table>"


def _ticks(lowest: float, highest: float, min_step: float = 0) -> np.ndarray:
    """Return about five round tick values that cover the range."""
    span = max(highest - lowest, abs(highest) / 100) or 1
    steps = 10 ** np.floor(np.log10(span / 5)) * np.array([1, 2, 5, 10, 20])
    step = max(steps[5 * steps >= span][0], min_step)
    return step * np.arange(np.floor(lowest / step), np.ceil((lowest + span) / step) + 1)


def _curve(curve: Any) -> Iterator[str]:
    """Yield an SVG line chart of an `OobCurve`, or nothing if it has fewer than two finite points."""
    known = np.flatnonzero(np.isfinite(curve.error))
    if len(known) < 2:
        return
    known = known[log_spaced_indices(len(known), _CURVE_POINTS)]
    trees, errors = curve.n_trees[known], curve.error[known]
    x_ticks, y_ticks = _ticks(0, trees[-1], 1), _ticks(errors.min(), errors.max())

    def x(value: float) -> str:
        return f"{np.interp(value, x_ticks[[0, -1]], [_LEFT, _RIGHT]):.1f}"

    def y(value: float) -> str:
        return f"{np.interp(value, y_ticks[[0, -1]], [_BOTTOM, _TOP]):.1f}"

    name = escape(loss_name(curve))
    yield f'<svg viewBox="0 0 {_RIGHT + 30} {_BOTTOM + 42}" role="img" aria-label="{name} by trees">'
    yield f'<text x="{_LEFT}" y="12">{name}</text>'
    yield f'<text x="{(_LEFT + _RIGHT) // 2}" y="{_BOTTOM + 38}" text-anchor="middle">trees</text>'
    for tick in y_ticks:
        yield f'<path d="M{_LEFT} {y(tick)}H{_RIGHT}" stroke="#8884"/>'
        yield f'<text x="{_LEFT - 8}" y="{y(tick)}" dy="4" text-anchor="end">{tick:.4g}</text>'
    for tick in x_ticks:
        yield f'<text x="{x(tick)}" y="{_BOTTOM + 18}" text-anchor="middle">{number(tick, 3)}</text>'
    points = " ".join(f"{x(n)},{y(error)}" for n, error in zip(trees, errors, strict=True))
    yield f'<polyline points="{points}" fill="none" stroke="#3b82c4" stroke-width="2"/></svg>'
