"""Loading the device's or the server's class from a `--strategy` module."""

import pkgutil
from typing import Any

from edgetta_shared.errors import EdgettaError, first_line

STRATEGY_HELP = "a module with a DeviceStrategy and a ServerStrategy, in place of the default"


def load_strategy(module: str, half: str) -> Any:
    try:
        return pkgutil.resolve_name(f"{module}:{half}")
    except (ImportError, AttributeError, ValueError) as error:
        raise EdgettaError(f"cannot load {half} from {module}: {first_line(error)}") from error
