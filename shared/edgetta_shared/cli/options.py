"""Options from a TOML file and from the environment.

They are turned into flags, so that one parser checks them all. A flag beats the environment,
which beats the file.
"""

import argparse
import os
import shlex
import tomllib
from collections.abc import Sequence
from pathlib import Path

from edgetta_shared.errors import EdgettaError
from edgetta_shared.files import read_text

PREFIX = "EDGETTA_"
_PROGRAMS = ("edge", "cloud", "sim")
_SWITCHES = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}


def further_flags(
    parser: argparse.ArgumentParser, table: tuple[str, str], given: Sequence[str]
) -> tuple[list[str], dict[str, str]]:
    """The flags to add to those `given`, and where each came from."""
    actions = {
        action.option_strings[0][2:]: action
        for action in parser._actions
        if action.option_strings and action.dest not in ("help", "config")
    }
    found: dict[str, tuple[object, str]] = {}
    if path := _config_path(given):
        for key, value in _read(path, table).items():
            name = key.replace("_", "-")
            if name not in actions:
                raise EdgettaError(f"{path}: {key!r} is not an option of {parser.prog}")
            found[name] = value, str(path)
    for name, action in actions.items():
        variable = PREFIX + name.upper().replace("-", "_")
        if text := os.environ.get(variable):
            found[name] = _from_text(action, text), variable

    on_the_line = {each.partition("=")[0] for each in given}
    flags, origins = [], {}
    for name, (value, origin) in found.items():
        if on_the_line.isdisjoint(actions[name].option_strings):
            flags += _flags(actions[name], value, origin)
            origins[f"--{name}"] = origin
    return flags, origins


def _config_path(given: Sequence[str]) -> Path | None:
    finder = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    finder.add_argument("--config", nargs="?", default=os.environ.get(f"{PREFIX}CONFIG"))
    path = finder.parse_known_args(given)[0].config
    return Path(path) if path else None


def _read(path: Path, table: tuple[str, str]) -> dict[str, object]:
    """The keys at the top, and those of the command's table, such as [edge.run]."""
    try:
        document = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise EdgettaError(f"{path} is not valid TOML: {error}") from error
    tables = {key: document.pop(key) for key in list(document) if isinstance(document[key], dict)}
    for program, commands in tables.items():
        if program not in _PROGRAMS or not all(isinstance(c, dict) for c in commands.values()):
            raise EdgettaError(
                f"{path}: [{program}] is not a command's table, such as [{'.'.join(table)}]"
            )
    return document | dict(tables.get(table[0], {}).get(table[1], {}))


def _from_text(action: argparse.Action, text: str) -> object:
    if action.nargs == 0:
        return _SWITCHES.get(text.lower(), text)
    return shlex.split(text) if action.nargs == "+" else text


def _flags(action: argparse.Action, value: object, origin: str) -> list[str]:
    flag, *negation = action.option_strings
    if action.nargs == 0:
        if not isinstance(value, bool):
            raise EdgettaError(f"{origin}: {flag[2:]} is true or false, not {value!r}")
        return [flag] if value else negation
    if action.nargs == "+":
        return [flag, *map(str, value if isinstance(value, list) else [value])]
    if isinstance(value, bool | list | dict):
        raise EdgettaError(f"{origin}: {flag[2:]} takes one number or text, not {value!r}")
    return [f"{flag}={value}"]
