"""Why a request gets no ranking."""

from stream.errors import NearlineError

_LONGEST_QUOTE = 60


class RequestError(NearlineError):
    """The request is malformed, or past a limit."""


class NotReady(NearlineError):
    """The run has nothing to serve yet. The same request may succeed later."""


def quoted(value: object) -> str:
    """A caller's value for a message: short, and with nothing that UTF-8 cannot hold."""
    if not isinstance(value, str):
        return f"a value of the type {type(value).__name__}"
    return repr(value[:_LONGEST_QUOTE]) + "..." * (len(value) > _LONGEST_QUOTE)
