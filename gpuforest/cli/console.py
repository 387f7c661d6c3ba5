"""Console output: results go to standard output, and errors, warnings and the log to standard error."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from gpuforest._core.progress import logger
from gpuforest.io.urls import redacted


def _one_line(message: object) -> str:
    """Return `message` without control characters or credentials, since it may quote a file or a URL."""
    return "".join(character if character.isprintable() else " " for character in redacted(message)).strip()


def print_diagnostic(severity: str, message: object) -> None:
    """Print a warning or an error as one line on standard error."""
    print(f"gpuforest: {severity}: {_one_line(message)}", file=sys.stderr)


class _StderrHandler(logging.Handler):
    """Writes log records to standard error, with a UTC timestamp unless that is a terminal."""

    def emit(self, record: logging.LogRecord) -> None:
        line = _one_line(record.getMessage())
        if shows_progress():
            from tqdm import tqdm

            tqdm.write(line, sys.stderr)  # prints above any progress bar
            return
        with suppress(OSError):  # a log that cannot be written is no reason to lose the job
            print(time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(record.created)), line, file=sys.stderr)


@contextmanager
def log_to_stderr() -> Iterator[None]:
    """Show gpuforest's log, from INFO up, on standard error within the block."""
    handler, level = _StderrHandler(), logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.setLevel(level)
        logger.removeHandler(handler)


def show(text: str) -> None:
    """Print `text`, escaping what the console cannot encode, so that an odd name does not end a long job."""
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)


def report(heading: str, text: str) -> None:
    """Print one `Heading: text` line of a command's results, without credentials."""
    show(f"{heading + ':':<14}{redacted(text)}")


def shows_progress() -> bool:
    """True if progress bars should be drawn, which is when standard error is a terminal."""
    return sys.stderr.isatty()


def report_quality(model: Any) -> None:
    """Print a fitted forest's out-of-bag score, if it has one, and its FAST statistics."""
    if hasattr(model, "oob_score_"):
        report("Out of bag", f"{model.oob_metric_} {model.oob_score_:.4f}")
    report_fast_stats(model.fast_stats_)


def report_fast_stats(stats: dict[str, int]) -> None:
    """Print how many categorical split searches FAST skipped, if there were any."""
    if stats["due"]:
        report(
            "FAST",
            f"skipped {stats['skipped']:,} of {stats['due']:,} categorical searches "
            f"({stats['skipped'] / stats['due']:.0%}); {stats['exact']:,} exact, "
            f"{stats['heuristic']:,} heuristic, {stats['subsets_scored']:,} subsets scored",
        )
