"""The command-line options, targets and output that all benchmarks share."""

import argparse
import json
import operator
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from gpuforest.benchmark.machine import describe_machine
from gpuforest.benchmark.markdown import figure, markdown_table
from gpuforest.io.atomic import atomic_write

CHECKOUT = Path(__file__).parents[1]
RESULTS = CHECKOUT / "benchmarks" / "results"

_COMPARISONS = {"at least": operator.ge, "at most": operator.le, "under": operator.lt}


class Target(NamedTuple):
    """A limit that a measured figure should meet."""

    name: str
    comparison: str  # a key of _COMPARISONS
    limit: float
    result: float | None  # None if it was not measured
    note: str = ""

    @property
    def met(self) -> bool | None:
        return None if self.result is None else bool(_COMPARISONS[self.comparison](self.result, self.limit))

    def as_row(self) -> dict[str, Any]:
        return {
            "Figure": self.name,
            "Target": f"{self.comparison} {figure(self.limit)}",
            "Result": self.result,
            "Met": {True: "yes", False: "NO", None: "not measured"}[self.met],
            "Note": self.note,
        }


def new_parser(name: str, description: str | None) -> argparse.ArgumentParser:
    """Return a parser for the script `name`, with its `--out` option."""
    parser = argparse.ArgumentParser(
        f"python -m benchmarks.{name}",
        description=description,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--out", type=Path, default=RESULTS / f"{name}.json", help="the JSON file to write")
    return parser


def progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def save(out: Path, results: dict[str, Any]) -> None:
    out.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(out) as path:
        path.write_text(json.dumps(results, indent=1) + "\n")


def finish(out: Path, results: dict[str, Any], tables: Sequence[str], targets: Sequence[Target]) -> None:
    """Write the results as JSON, and print the tables and targets as Markdown. Both name the machine."""
    results = {"machine": describe_machine()} | results
    save(out, results | {"targets": [target._asdict() | {"met": target.met} for target in targets]})
    machine = results["machine"]
    devices = "; ".join(f"{device}: {name}" for device, name in machine["devices"].items())
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    verdicts = [markdown_table([target.as_row() for target in targets])] if targets else []
    print(f"{devices}; cores: {machine['cores']}. {versions}.", *tables, *verdicts, sep="\n\n")
    progress(f"Wrote {out}")
