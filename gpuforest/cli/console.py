"""What the commands print."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from gpuforest._core.progress import logger
from gpuforest.io.urls import redacted


def _one_line(message: object) -> str:
    """A message may quote a file or a URL, so control characters and credentials are taken out."""
    return "".join(character if character.isprintable() else " " for character in redacted(message)).strip()


def complain(severity: str, message: object) -> None:
    print(f"gpuforest: {severity}: {_one_line(message)}", file=sys.stderr)


class _LogLines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        line = _one_line(record.getMessage())
        if shows_progress():
            from tqdm import tqdm

            tqdm.write(line, sys.stderr)  # above any bar
            return
        with suppress(OSError):  # a log that cannot be written is no reason to lose the job
            print(time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(record.created)), line, file=sys.stderr)


@contextmanager
def showing_the_log() -> Iterator[None]:
    handler, level = _LogLines(), logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.setLevel(level)
        logger.removeHandler(handler)


def show(text: str) -> None:
    # A name that the console's encoding lacks must not end a long job.
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)


def report(heading: str, text: str) -> None:
    show(f"{heading + ':':<14}{redacted(text)}")


def shows_progress() -> bool:
    return sys.stderr.isatty()


def report_quality(model: Any) -> None:
    """A fitted forest's out-of-bag score, if it has one, and what FAST saved, if it had anything to do."""
    if hasattr(model, "oob_score_"):
        report("Out of bag", f"{model.oob_metric_} {model.oob_score_:.4f}")
    report_savings(model.fast_stats_)


def report_savings(stats: dict[str, int]) -> None:
    if stats["due"]:
        report(
            "FAST",
            f"skipped {stats['skipped']:,} of {stats['due']:,} categorical searches "
            f"({stats['skipped'] / stats['due']:.0%}); {stats['exact']:,} exact, "
            f"{stats['heuristic']:,} heuristic, {stats['subsets_scored']:,} subsets scored",
        )
