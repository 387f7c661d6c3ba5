"""What the commands print."""

import sys
from typing import Any


def complain(severity: str, message: object) -> None:
    """One line on standard error. It may quote a file, so control characters are taken out."""
    printable = "".join(character if character.isprintable() else " " for character in str(message))
    print(f"gpuforest: {severity}: {printable.strip()}", file=sys.stderr)


def report(heading: str, text: str) -> None:
    # A name that the console's encoding lacks must not end a long job.
    encoding = sys.stdout.encoding or "utf-8"
    print(f"{heading + ':':<14}{text}".encode(encoding, "backslashreplace").decode(encoding), flush=True)


def shows_progress() -> bool:
    return sys.stderr.isatty()


def report_quality(model: Any) -> None:
    """A fitted forest's out-of-bag score, if it has one, and what FAST saved, if it had anything to do."""
    if hasattr(model, "oob_score_"):
        report("Out of bag", f"{'accuracy' if hasattr(model, 'classes_') else 'R2'} {model.oob_score_:.4f}")
    stats = model.fast_stats_
    if stats["due"]:
        report(
            "FAST",
            f"skipped {stats['skipped']:,} of {stats['due']:,} categorical searches "
            f"({stats['skipped'] / stats['due']:.0%}); {stats['exact']:,} exact, "
            f"{stats['heuristic']:,} heuristic, {stats['subsets_scored']:,} subsets scored",
        )
