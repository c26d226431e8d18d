"""What the three commands have in common: checked options, logging and one-line errors."""

import argparse
import logging
import math
import os
import signal
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

from edgetta_shared.errors import EdgettaError


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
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
    options = parser.parse_args(argv)
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    logging.getLogger("edgetta").setLevel(getattr(options, "log_level", logging.INFO))
    # Either signal unwinds the stack, so that state is saved and child processes end.
    signal.signal(signal.SIGTERM, lambda number, _frame: sys.exit(128 + number))
    try:
        options.action(options)
    except BrokenPipeError:
        # The reader has gone, as `head` does. Python would complain again when it flushes.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (EdgettaError, OSError) as error:
        print(f"{parser.prog}: error: {error}", file=sys.stderr)
        return 1
    except ModuleNotFoundError as error:
        extra = parser.prog.removeprefix("edgetta-")
        print(
            f"{parser.prog}: error: {error}; install edgetta with its '{extra}' extra",
            file=sys.stderr,
        )
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 0
