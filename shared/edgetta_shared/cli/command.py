"""What the three commands have in common: checked options, logging and one-line errors."""

import argparse
import logging
import math
import os
import signal
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from edgetta_shared.cli.options import PREFIX, further_flags
from edgetta_shared.errors import EdgettaError, first_line

_EXTRAS = {"av": "video", "ray": "ray", "transformers": "transformers"}


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)
        self.origins: dict[str, str] = {}
        self._commands: argparse._SubParsersAction[Parser] | None = None

    def add_command(
        self, name: str, action: Callable[[argparse.Namespace], None], text: str
    ) -> Parser:
        if self._commands is None:
            self._commands = self.add_subparsers(required=True, metavar="COMMAND")
        sentence = f"{text[0].upper()}{text[1:]}."
        parser = self._commands.add_parser(name, help=text, description=sentence)
        parser.set_defaults(action=action)
        parser.add_argument(
            "--config",
            metavar="FILE",
            help=f"TOML, with any of these options. Each can also be set as {PREFIX}ITS_NAME",
        )
        return parser

    def parse_all(self, argv: Sequence[str]) -> argparse.Namespace:
        """With the options of the settings file and of the environment."""
        if self._commands and argv and (parser := self._commands.choices.get(argv[0])):
            table = self.prog.removeprefix("edgetta-"), argv[0]
            flags, parser.origins = further_flags(parser, table, argv[1:])
            argv = [*argv, *flags]
        return self.parse_args(argv)

    def error(self, message: str) -> NoReturn:
        for flag, origin in self.origins.items():
            message = message.replace(f"argument {flag}:", f"{flag}, from {origin}:")
        self.exit(2, f"{self.prog}: error: {message} (see --help)\n")


def _number(accepts: Callable[[float], bool], expected: str) -> Callable[[str], float]:
    def number(text: str) -> float:
        value = float(text)
        if not (math.isfinite(value) and accepts(value)):
            raise argparse.ArgumentTypeError(f"must be {expected}, not {text}")
        return value

    return number


positive = _number(lambda value: value > 0, "above 0")
non_negative = _number(lambda value: value >= 0, "0 or more")


def number(least: float, most: float) -> Callable[[str], float]:
    return _number(lambda value: least <= value <= most, f"from {least} to {most}")


fraction = number(0, 1)


def whole(least: int, most: int = 2**31 - 1) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if not least <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"must be from {least} to {most}, not {text}")
        return int(text)

    return integer


def run(parser: Parser, argv: Sequence[str] | None) -> int:
    """Call the chosen subcommand's `action`, and return the exit status."""
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    # Either signal unwinds the stack, so that state is saved and child processes end.
    signal.signal(signal.SIGTERM, lambda number, _frame: sys.exit(128 + number))
    try:
        options = parser.parse_all(sys.argv[1:] if argv is None else argv)
        logging.getLogger("edgetta").setLevel(getattr(options, "log_level", logging.INFO))
        options.action(options)
    except BrokenPipeError:
        # The reader has gone, as `head` does. Python would complain again when it flushes.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (EdgettaError, OSError) as error:
        print(f"{parser.prog}: error: {error}", file=sys.stderr)
        return 1
    except ModuleNotFoundError as error:
        extra = _EXTRAS.get(error.name or "", parser.prog.removeprefix("edgetta-"))
        print(
            f"{parser.prog}: error: {error}; install edgetta with its '{extra}' extra",
            file=sys.stderr,
        )
        return 1
    except ImportError as error:
        advice = "; on Debian, install libgl1" * ("libGL" in str(error))
        print(f"{parser.prog}: error: {first_line(error)}{advice}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 0
