"""The errors that users can put right themselves. Commands print them without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class NearlineError(Exception):
    """Something that the user asked for cannot be done; the message says why."""


class ConfigError(NearlineError):
    """A setting is unknown, out of range, or at odds with another or with the stored run."""


class InputError(NearlineError):
    """A log or a table cannot be learned from."""


class RunError(NearlineError):
    """A run folder is missing, in use, damaged or of a newer format."""


def check_range(settings: object, **ranges: tuple[float, float]) -> None:
    """Refuse a setting outside its range, which includes both ends."""
    for name, (low, high) in ranges.items():
        value = getattr(settings, name)
        if not low <= value <= high:
            raise ConfigError(f"{name} must be from {low:g} to {high:g}, not {value}")


def check_known(setting: str, names: Iterable[str | None], known: Iterable[str]) -> None:
    """Refuse a name that is not among the `known`. None stands for a setting that is not set."""
    choices = list(dict.fromkeys(known))
    for name in names:
        if name is not None and name not in choices:
            raise ConfigError(
                f"{setting}: unknown name {name!r}{suggestion(name, choices)}; "
                f"the choices are: {', '.join(choices) or 'none'}"
            )


def suggestion(name: str, known: Iterable[str]) -> str:
    """A remark to append to a message about `name`; empty when nothing is close."""
    spellings = {each.lower(): each for each in known}
    close = get_close_matches(name.lower(), spellings, n=1)
    return f" (did you mean {spellings[close[0]]!r}?)" if close else ""
