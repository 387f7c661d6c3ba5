"""The argument parser, and the types of value that commands share."""

import argparse
import csv
from collections.abc import Callable, Collection
from typing import Any, NoReturn

from gpuforest_kernels.layout import MAX_ROWS


class CommandParser(argparse.ArgumentParser):
    """Reports a mistake in one line, and can put off adding the options that are slow to find."""

    add_slow_arguments: Callable[[argparse.ArgumentParser], None] | None = None
    _command: str | None = None

    def __init__(self, **settings: Any) -> None:
        # An abbreviation that works today would break when a new option shares its start.
        super().__init__(allow_abbrev=False, **settings)

    def take_options_from_a_file(self, command: str, all_commands: Collection[str]) -> None:
        self._command, self._all_commands = command, all_commands
        self.add_argument("--config", metavar="FILE", help="a TOML file of options, which these override")

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        if self._command:
            finder = CommandParser(prog=self.prog, add_help=False)
            finder.add_argument("--config", action="append", default=[])
            if files := finder.parse_known_args(args)[0].config:
                from gpuforest.cli.config import apply_options, read_options

                if len(files) > 1:
                    self.error("--config may be given only once")
                self._complete()
                options = read_options(files[0], self._command, self._all_commands)
                # --config ends any list of values, which would otherwise take in the given words.
                args = [*apply_options(self, options, files[0], args), f"--config={files[0]}", *args]
        if self.add_slow_arguments:
            # Alone, the quick options settle a command line with no others, and find most mistakes.
            parsed, unknown = super().parse_known_args(args, namespace)
            if not unknown:
                return parsed, unknown
            self._complete()
        return super().parse_known_args(args, namespace)

    def format_help(self) -> str:
        self._complete()
        return super().format_help()

    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message}. See '{self.prog} --help'.")

    def _complete(self) -> None:
        add, self.add_slow_arguments = self.add_slow_arguments, None
        if add:
            add(self)


def at_least(lowest: int, highest: int = MAX_ROWS) -> Callable[[str], int]:
    """A count, such as of rows or trees."""

    def integer(text: str) -> int:
        if not lowest <= int(text) <= highest:
            raise argparse.ArgumentTypeError(f"must be at least {lowest} and at most {highest:,}, not {text}")
        return int(text)

    return integer


def column_names(text: str) -> list[str]:
    """Names separated by commas. One that has a comma goes in double quotes."""
    return next(csv.reader([text], skipinitialspace=True))
