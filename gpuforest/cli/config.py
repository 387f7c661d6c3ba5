"""Reads the options in a `--config` file, and turns them into command-line words for argparse to check."""

import argparse
import tomllib
from collections.abc import Collection, Sequence
from typing import Any

from gpuforest.cli.parsing import column_names
from gpuforest.io.atomic import read_bytes


def read_options(path: str, command: str, all_commands: Collection[str]) -> dict[str, Any]:
    """Return the file's top-level options, overridden by those in the table named after `command`."""
    try:
        document = tomllib.loads(read_bytes(path).decode("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ValueError(f"{path} is not TOML in UTF-8: {error}.") from None
    tables = {name: document.pop(name) for name in all_commands if isinstance(document.get(name), dict)}
    pairs = [*document.items(), *tables.get(command, {}).items()]
    return {name.replace("_", "-"): value for name, value in pairs}


def apply_options(
    parser: argparse.ArgumentParser, options: dict[str, Any], path: str, given: Sequence[str]
) -> list[str]:
    """Return command-line words for the `options` that are not among the `given` words.

    The value of a positional argument becomes its default in `parser` instead.
    """
    given_flags = {word.partition("=")[0] for word in given}
    actions = {
        name.removeprefix("--").replace("_", "-"): action
        for action in parser._actions
        if action.dest not in ("config", "help")
        for name in action.option_strings or [action.dest]
    }
    words = []
    for name, value in options.items():
        if (action := actions.get(name)) is None:
            raise ValueError(f"{path} sets {name!r}, which is not an option. See '{parser.prog} --help'.")
        try:
            if not action.option_strings:
                action.required, action.default = False, _positional_value(action, value)
            elif given_flags.isdisjoint(action.option_strings):
                words += _to_words(action, name, value)
        except ValueError as error:
            raise ValueError(f"In {path}, {name} must be {error}.") from None
    return words


def _positional_value(action: argparse.Action, value: Any) -> Any:
    """Convert a positional argument's value. On a ValueError, the message says what was expected."""
    takes_several = action.nargs in ("+", "*")
    values = value if isinstance(value, list) and takes_several else [value]
    if not values or not all(isinstance(item, str) for item in values):
        raise ValueError("a string, or a list of them" if takes_several else "a string")
    converted = [action.type(item) if callable(action.type) else item for item in values]
    return converted if takes_several else converted[0]


def _to_words(action: argparse.Action, name: str, value: Any) -> list[str]:
    """Return the words that set one option. On a ValueError, the message says what was expected."""
    if action.nargs == 0:
        if not isinstance(value, bool):
            raise ValueError("true or false")
        opposite = name.removeprefix("no-") if name.startswith("no-") else f"no-{name}"
        return [f"--{name}"] if value else [f"--{opposite}"] * (f"--{opposite}" in action.option_strings)
    if isinstance(value, list) and action.type is column_names:
        quoted = ['"' + str(item).replace('"', '""') + '"' for item in value]
        return [f"--{name}={','.join(quoted)}"] if value else []
    if isinstance(value, list) and action.nargs in ("+", "*"):
        return [f"--{name}", *map(str, value)]
    is_repeated = isinstance(value, list) and isinstance(action, argparse._AppendAction)
    return [f"--{name}={item}" for item in (value if is_repeated else [value])]
