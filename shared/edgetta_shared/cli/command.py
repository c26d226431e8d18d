"""Running a command: logging, signals and one-line errors."""

import logging
import os
import signal
import sys
from collections.abc import Sequence

from edgetta_shared.cli.parser import Parser
from edgetta_shared.errors import EdgettaError, first_line

_EXTRAS = {"av": "video", "ray": "ray", "transformers": "transformers"}


def run(parser: Parser, argv: Sequence[str] | None) -> int:
    """Call the chosen subcommand's `action`, and return the exit status."""
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    # Either signal unwinds the stack, so that state is saved and child processes end.
    signal.signal(signal.SIGTERM, lambda number, _frame: sys.exit(128 + number))
    try:
        options = parser.parse_args(argv)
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
