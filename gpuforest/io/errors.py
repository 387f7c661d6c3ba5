"""Errors that name options of `gpuforest.Files`, spelled for Python or for the command line."""

from typing import NamedTuple, TypeAlias


class Option(NamedTuple):
    """A parameter of `gpuforest.Files` that a message names, perhaps with a value to try."""

    name: str
    value: str | list[str] | bool | None = None

    def for_python(self) -> str:
        """Return the option as a keyword argument, such as `delimiter=';'`."""
        return f"`{self.name}`" if self.value is None else f"{self.name}={self.value!r}"

    def for_command_line(self) -> str:
        """Return the option as a flag, such as `--delimiter ';'`."""
        flag = "--ignore" if self.name == "drop" else "--" + self.name.replace("_", "-")
        if self.value is None or self.value is True:
            return flag
        value = ",".join(self.value) if isinstance(self.value, list) else self.value
        # A word for missing may start with a dash, which argparse would take for another flag.
        return f"{flag}={value!r}" if self.name == "missing" else f"{flag} {value!r}"


# Text and options, to be joined in order.
Message: TypeAlias = tuple[str | Option, ...]


class OptionError(ValueError):
    """Bad input that a reading option may fix. `str(error)` spells the options for Python.

    The arguments are the parts of a `Message`. They stay in `args`, and so survive pickling.
    """

    def __str__(self) -> str:
        text = "".join(part.for_python() if isinstance(part, Option) else part for part in self.args)
        named = ", ".join({f"{part.name}=...": None for part in self.args if isinstance(part, Option)})
        return f"{text} Options are given as gpuforest.Files(path, {named})." if named else text

    def for_command_line(self) -> str:
        """Return the message, with the options spelled as flags."""
        return "".join(part.for_command_line() if isinstance(part, Option) else part for part in self.args)
