"""Options that are declared as the fields of a record, and the checks on their values."""

import argparse
import math
from collections.abc import Callable
from dataclasses import Field, field, fields
from typing import Any

from edgetta_shared.errors import EdgettaError


def option(default: Any, text: str, kind: Any = None, metavar: str = "N", **more: Any) -> Any:
    """A field that is also an option. `kind` is a tuple of choices, or a check of the value.

    `more` goes to `add_argument`, except `flag`, which names the option in place of the field.
    """
    if isinstance(default, bool):
        more["action"] = "store_false" if default else "store_true"
    elif isinstance(kind, tuple):
        more["choices"] = kind
    elif kind:
        more |= {"type": kind, "metavar": metavar}
    if default is not None and "action" not in more:
        text += " (default: %(default)s)"
    return field(default=default, metadata={"help": text, **more})


def flag_of(declared: Field[Any]) -> str:
    name = "no-" * (declared.default is True) + declared.name.replace("_", "-")
    return str(declared.metadata.get("flag", f"--{name}"))


def filled[Record](kind: type[Record], options: argparse.Namespace, **others: object) -> Record:
    """The record whose options were added with `Parser.add_record`."""
    prefix = f"{kind.__name__}."
    for key, value in vars(options).items():
        if key.startswith(prefix):
            others[key.removeprefix(prefix)] = tuple(value) if isinstance(value, list) else value
    return kind(**others)


def as_flags(record: Any) -> list[str]:
    """The flags that pass this record to another process. No option may hold a list."""
    return [
        flag_of(each) if isinstance(value, bool) else f"{flag_of(each)}={value}"
        for each in fields(record)
        if each.metadata and (value := getattr(record, each.name)) != each.default
    ]


def check_fields(record: Any) -> None:
    """Check a record that was made in code, as its options are checked on the command line."""
    for each in fields(record):
        value, choices = getattr(record, each.name), each.metadata.get("choices")
        if choices and value not in choices:
            raise EdgettaError(f"{each.name} must be one of {', '.join(choices)}, not {value!r}")
        if value != each.default and (check := each.metadata.get("type")):
            try:
                check(value)
            except argparse.ArgumentTypeError as error:
                raise EdgettaError(f"{each.name} {error}") from error


def _checked[N: float](
    kind: type[N], accepts: Callable[[N], bool], expected: str
) -> Callable[[str], N]:
    def convert(text: str) -> N:
        if not accepts(value := kind(text)):
            raise argparse.ArgumentTypeError(f"must be {expected}, not {text}")
        return value

    convert.__name__ = "integer" if kind is int else "number"  # argparse's errors give it
    return convert


def number(least: float, most: float) -> Callable[[str], float]:
    return _checked(float, lambda value: least <= value <= most, f"from {least} to {most}")


def whole(least: int, most: int = 2**31 - 1) -> Callable[[str], int]:
    return _checked(int, lambda value: least <= value <= most, f"from {least} to {most}")


finite = _checked(float, math.isfinite, "finite")
positive = _checked(float, lambda value: 0 < value < math.inf, "above 0")
non_negative = _checked(float, lambda value: 0 <= value < math.inf, "0 or more")
fraction = number(0, 1)
