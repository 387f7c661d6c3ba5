"""How a command ends when it fails: a message, and an exit code that tells whether to try again."""

import errno
import os
import re
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from gpuforest.cli.console import complain
from gpuforest.io.urls import redacted

WORTH_RETRYING = 1
BAD_INPUT = 2
INTERRUPTED = 128 + signal.SIGINT
TERMINATED = 128 + signal.SIGTERM
OUTPUT_CLOSED = 141  # as if by SIGPIPE, which Windows lacks

_ECHO_SECONDS = 5
_WRONG_PATH = (FileNotFoundError, FileExistsError, IsADirectoryError, NotADirectoryError, PermissionError)
_WRONG_PATH_NUMBERS = (errno.EROFS, errno.ENAMETOOLONG, errno.ELOOP)
# Arrow gives an S3 error no number, only its name in the message.
_S3_ERROR = re.compile(r"AWS Error (\w+)")
_LASTING_S3_ERRORS = (
    "ACCESS_DENIED",
    "INVALID_ACCESS_KEY_ID",
    "NO_SUCH_BUCKET",
    "NO_SUCH_KEY",
    "SIGNATURE_DOES_NOT_MATCH",
)


class Terminated(BaseException):
    """SIGTERM, as an exception, so that a checkpoint is saved and scratch files are removed."""


@contextmanager
def raising_on_sigterm() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    deaf_until = 0.0

    def stop(*_: object) -> None:
        # A wrapper may pass on a signal that its whole group got. The echo must not cut short the saving.
        nonlocal deaf_until
        if time.monotonic() >= deaf_until:
            deaf_until = time.monotonic() + _ECHO_SECONDS
            raise Terminated

    earlier = signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, earlier)


def explain(error: BaseException) -> int:
    """Tell what went wrong, and return the exit code."""
    if isinstance(error, KeyboardInterrupt | Terminated):
        is_terminated = isinstance(error, Terminated)
        print("Terminated." if is_terminated else "Interrupted.", file=sys.stderr)
        return TERMINATED if is_terminated else INTERRUPTED
    if isinstance(error, BrokenPipeError) and _nobody_reads_the_output():
        return OUTPUT_CLOSED
    if isinstance(error, MemoryError):
        from gpuforest.backends.interface import DoesNotFit

        is_lasting = isinstance(error, DoesNotFit)
        complain("error", error if is_lasting else f"Out of memory. {error}")
        return BAD_INPUT if is_lasting else WORTH_RETRYING
    if isinstance(error, ValueError | TypeError | OSError | ModuleNotFoundError):
        complain("error", error)
        return WORTH_RETRYING if _may_pass(error) else BAD_INPUT
    # Python's own traceback would show any credentials in the message.
    print(redacted("".join(traceback.format_exception(error))), end="", file=sys.stderr)
    return WORTH_RETRYING


def _nobody_reads_the_output() -> bool:
    """As after `| head`. A broken connection is the same kind of error."""
    try:
        print(flush=True)
    except BrokenPipeError:
        # Python would complain when it flushes once more, on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return True
    return False


def _may_pass(error: BaseException) -> bool:
    """Whether the cause is the machine or the network, such as a full disk, rather than what was asked."""
    if isinstance(error, OSError):
        return not _is_about_the_request(error)
    # Arrow's OSError for a damaged file has no number, and whoever knows that it is damaged has said so.
    cause = error.__cause__
    return (
        isinstance(cause, OSError) and bool(cause.errno or _S3_ERROR.search(str(cause))) and _may_pass(cause)
    )


def _is_about_the_request(error: OSError) -> bool:
    if named := _S3_ERROR.search(str(error)):
        return named[1] in _LASTING_S3_ERRORS
    return isinstance(error, _WRONG_PATH) or error.errno in _WRONG_PATH_NUMBERS
