"""Errors whose message is written for the user."""


class EdgettaError(Exception):
    """Something that the user can put right. Commands print it as one line."""


class FrameError(EdgettaError):
    """A frame cannot be read. It costs that frame only."""


class MessageError(EdgettaError):
    """A message or a stored record is malformed, or does not fit the bundle."""


class MismatchError(EdgettaError):
    """The two sides have different bundles or protocols."""


class LimitError(EdgettaError):
    """A stated limit has been reached."""


class UnavailableError(EdgettaError):
    """A fault on the server's side, after which a device should try again."""


def first_line(error: BaseException) -> str:
    """Summarise another library's error, which may run to pages."""
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0][:300]}" if lines else type(error).__name__
