"""The argument parser of the program and of each command."""

import argparse
from collections.abc import Callable, Collection
from typing import Any, NoReturn

from gpuforest.cli.config import apply_options, read_options


class CommandParser(argparse.ArgumentParser):
    """A parser that reads `--config` files, and raises a one-line ValueError on a usage error.

    A command sets `add_slow_arguments` to a function that adds the options that need slow imports. It runs
    only when those options are needed.
    """

    add_slow_arguments: Callable[[argparse.ArgumentParser], None] | None = None
    _command: str | None = None

    def __init__(self, **settings: Any) -> None:
        # An abbreviation that works today would break when a new option shares its prefix.
        super().__init__(allow_abbrev=False, **settings)

    def add_config_argument(self, command: str, all_commands: Collection[str]) -> None:
        """Add `--config`. The file may have a TOML table for each of `all_commands`."""
        self._command, self._all_commands = command, all_commands
        self.add_argument("--config", metavar="FILE", help="a TOML file of options; the command line wins")

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        if self._command:
            finder = CommandParser(prog=self.prog, add_help=False)
            finder.add_argument("--config", action="append", default=[])
            if files := finder.parse_known_args(args)[0].config:
                if len(files) > 1:
                    self.error("--config may be given only once")
                self._add_deferred()
                options = read_options(files[0], self._command, self._all_commands)
                # --config comes between, or a list option from the file would swallow the user's arguments.
                args = [*apply_options(self, options, files[0], args), f"--config={files[0]}", *args]
        if self.add_slow_arguments:
            # Try without the slow options first: that finds most mistakes, and often suffices.
            parsed, unknown = super().parse_known_args(args, namespace)
            if not unknown:
                return parsed, unknown
            self._add_deferred()
        return super().parse_known_args(args, namespace)

    def format_help(self) -> str:
        self._add_deferred()
        return super().format_help()

    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message}. See '{self.prog} --help'.")

    def _add_deferred(self) -> None:
        add, self.add_slow_arguments = self.add_slow_arguments, None
        if add:
            add(self)
