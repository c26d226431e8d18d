"""The commands' parser. A flag beats the environment, which beats the settings file."""

import argparse
import json
import os
import pkgutil
import shlex
import tomllib
from collections.abc import Callable, Collection, Sequence
from dataclasses import fields
from functools import cached_property, partial
from typing import Any, TextIO

import configargparse

from edgetta_shared.cli.options import flag_of
from edgetta_shared.errors import EdgettaError

PREFIX = "EDGETTA_"
# A settings file may hold tables for any program. Its parser is loaded to check them.
_PARSERS = {"edge": "edgetta_edge.cli", "cloud": "edgetta_cloud.cli.main", "sim": "edgetta_sim.cli"}


class Parser(configargparse.ArgumentParser):  # type: ignore[misc]
    def __init__(self, **details: Any) -> None:
        self.commands: dict[str, Parser] = {}
        self.options: dict[str, argparse.Action] = {}
        self._not_ours: set[tuple[str, str]] = set()
        super().__init__(
            allow_abbrev=False,
            add_config_file_help=False,
            add_env_var_help=False,
            config_file_parser_class=_SettingsFile(self),
            config_file_open_func=partial(open, encoding="utf-8-sig"),
            **details,
        )

    def add_command(
        self, name: str, action: Callable[[argparse.Namespace], None], text: str
    ) -> Parser:
        sentence = f"{text[0].upper()}{text[1:]}."
        parser: Parser = self._choice.add_parser(name, help=text, description=sentence)
        self.commands[name] = parser
        parser.set_defaults(action=action)
        text = f"TOML, with any of these options. Each can also be set as {PREFIX}ITS_NAME"
        parser.add_argument("--config", is_config_file=True, metavar="FILE", help=text)
        return parser

    def add_record(self, kind: Any, leave_out: Collection[str] = ()) -> None:
        """Add each field that `option` declared. `filled` then makes the record."""
        for each in fields(kind):
            if each.metadata and each.name not in leave_out:
                details = {key: value for key, value in each.metadata.items() if key != "flag"}
                dest = f"{kind.__name__}.{each.name}"
                self.add_argument(flag_of(each), dest=dest, default=each.default, **details)

    def add_argument(self, *flags: str, not_ours: Sequence[str] = (), **details: Any) -> Any:
        """`not_ours` lists values to ignore in the environment, as another program takes them."""
        if not flags[0].startswith("--"):
            return super().add_argument(*flags, **details)
        name = flags[0].removeprefix("--")
        self._not_ours |= {(name, value) for value in not_ours}
        details["env_var"] = _variable(name)
        self.options[name] = super().add_argument(*flags, **details)
        return self.options[name]

    def parse_known_args(self, args: Any = None, namespace: Any = None, **details: Any) -> Any:
        details["env_vars"] = {
            _variable(name): _listed(name, text) if action.nargs == "+" else text
            for name, action in self.options.items()
            if (text := os.environ.get(_variable(name))) and (name, text) not in self._not_ours
        }
        return super().parse_known_args(args, namespace, **details)

    def error(self, message: str) -> None:
        for source, values in self.get_source_to_settings_dict().items():
            if source.startswith(("environment", "config_file")):
                for key, (action, _) in values.items():
                    flag, origin = action.option_strings[0], source.partition("|")[2] or key
                    message = message.replace(f"argument {flag}:", f"{flag}, from {origin}:")
        self.exit(2, f"{self.prog}: error: {message} (see --help)\n")

    @cached_property
    def _choice(self) -> Any:
        return self.add_subparsers(required=True, metavar="COMMAND")


def _variable(name: str) -> str:
    return PREFIX + name.upper().replace("-", "_")


def _listed(name: str, text: str) -> str:
    try:
        return json.dumps(shlex.split(text))
    except ValueError as error:
        raise EdgettaError(f"{_variable(name)}: {error}") from error


class _SettingsFile(configargparse.ConfigFileParser):  # type: ignore[misc]
    """Every table is checked, since a key under the wrong one would be ignored in silence."""

    def __init__(self, command: Parser) -> None:
        self._command = command

    def parse(self, stream: TextIO) -> dict[str, object]:
        try:
            return self._values(tomllib.loads(stream.read()))
        except UnicodeDecodeError:
            problem = "it is not UTF-8 text; save it again as UTF-8"
        except tomllib.TOMLDecodeError as error:
            problem = f"not valid TOML: {error}"
        except ValueError as error:
            problem = str(error)
        raise configargparse.ConfigFileParserException(f"{stream.name}: {problem}")

    def _values(self, document: dict[str, Any]) -> dict[str, object]:
        own = self._command.prog.removeprefix("edgetta-").replace(" ", ".")
        wrong = f"is not a command's table, such as [{own}]"
        tables = {key: document.pop(key) for key in list(document) if type(document[key]) is dict}
        values = _table(self._command, document)
        for program, commands in tables.items():
            if program not in _PARSERS or any(type(each) is not dict for each in commands.values()):
                raise ValueError(f"[{program}] {wrong}")
            known = pkgutil.resolve_name(f"{_PARSERS[program]}:make_parser")().commands
            for name, table in commands.items():
                if name not in known:
                    raise ValueError(f"[{program}.{name}] {wrong}")
                checked = _table(known[name], table)
                values |= checked if f"{program}.{name}" == own else {}
        return values


def _table(command: Parser, table: dict[str, object]) -> dict[str, object]:
    """Check a table, and return each option's value as it would be typed on the command line."""
    values: dict[str, object] = {}
    for key, value in table.items():
        name = key.replace("_", "-")
        if name not in command.options.keys() - {"config"}:
            raise ValueError(f"{key!r} is not an option of {command.prog}")
        if name in values:
            raise ValueError(f"{name} is set twice")
        count = command.options[name].nargs
        items = value if count == "+" and isinstance(value, list) else [value]
        if count == 0 and not isinstance(value, bool):
            raise ValueError(f"{name} is true or false, not {value!r}")
        if count != 0 and any(isinstance(each, bool | list | dict) for each in items):
            raise ValueError(f"{name} takes one number or text, not {value!r}")
        values[name] = list(map(str, items)) if count == "+" else str(value)
    return values
