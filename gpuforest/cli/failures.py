"""How a command ends when it fails: a message, and an exit code that tells whether to retry."""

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

from gpuforest.cli.console import print_diagnostic
from gpuforest.io.errors import OptionError
from gpuforest.io.urls import redacted

WORTH_RETRYING = 1
BAD_INPUT = 2
INTERRUPTED = 128 + signal.SIGINT
TERMINATED = 128 + signal.SIGTERM
OUTPUT_CLOSED = 141  # as if by SIGPIPE, which Windows lacks

_REPEATED_SIGNAL_SECONDS = 5
_WRONG_PATH = (FileNotFoundError, FileExistsError, IsADirectoryError, NotADirectoryError, PermissionError)
_WRONG_PATH_ERRNOS = (errno.EROFS, errno.ENAMETOOLONG, errno.ELOOP)
# Arrow gives an S3 error no errno, only its name in the message.
_S3_ERROR = re.compile(r"AWS Error (\w+)")
_PERMANENT_S3_ERRORS = (
    "ACCESS_DENIED",
    "INVALID_ACCESS_KEY_ID",
    "NO_SUCH_BUCKET",
    "NO_SUCH_KEY",
    "SIGNATURE_DOES_NOT_MATCH",
)


class Terminated(BaseException):
    """Raised on SIGTERM, so that a checkpoint is saved and scratch files are removed."""


@contextmanager
def raising_on_sigterm() -> Iterator[None]:
    """Raise `Terminated` on SIGTERM within the block. Only the main thread can handle signals."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    ignore_until = 0.0

    def stop(*_: object) -> None:
        # A wrapper may forward a signal that its whole process group got. The repeat must not stop the save.
        nonlocal ignore_until
        if time.monotonic() >= ignore_until:
            ignore_until = time.monotonic() + _REPEATED_SIGNAL_SECONDS
            raise Terminated

    previous = signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


def report_error(error: BaseException) -> int:
    """Print what went wrong, and return the exit code."""
    if isinstance(error, KeyboardInterrupt | Terminated):
        is_terminated = isinstance(error, Terminated)
        print("Terminated." if is_terminated else "Interrupted.", file=sys.stderr)
        return TERMINATED if is_terminated else INTERRUPTED
    if isinstance(error, BrokenPipeError) and _is_stdout_closed():
        return OUTPUT_CLOSED
    if isinstance(error, MemoryError):
        from gpuforest.backends.interface import DoesNotFit

        is_permanent = isinstance(error, DoesNotFit)
        print_diagnostic("error", error if is_permanent else f"Out of memory. {error}")
        return BAD_INPUT if is_permanent else WORTH_RETRYING
    if isinstance(error, ValueError | TypeError | OSError | ModuleNotFoundError):
        print_diagnostic("error", error.for_command_line() if isinstance(error, OptionError) else error)
        return WORTH_RETRYING if _is_transient(error) else BAD_INPUT
    # Python's own traceback would show any credentials in the message.
    print(redacted("".join(traceback.format_exception(error))), end="", file=sys.stderr)
    return WORTH_RETRYING


def _is_stdout_closed() -> bool:
    """True if stdout is a closed pipe, as after `| head`. Sockets raise BrokenPipeError too."""
    try:
        print(flush=True)
    except BrokenPipeError:
        # Otherwise Python reports the same error when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return True
    return False


def _is_transient(error: BaseException) -> bool:
    """True if the cause is the machine or the network, such as a full disk, and not the user's input."""
    if isinstance(error, OSError):
        if s3_error := _S3_ERROR.search(str(error)):
            return s3_error[1] not in _PERMANENT_S3_ERRORS
        return not isinstance(error, _WRONG_PATH) and error.errno not in _WRONG_PATH_ERRNOS
    # Arrow reports a damaged file as an OSError without an errno. As a cause, that is not worth a retry.
    cause = error.__cause__
    if isinstance(cause, OSError) and (cause.errno or _S3_ERROR.search(str(cause))):
        return _is_transient(cause)
    return False
