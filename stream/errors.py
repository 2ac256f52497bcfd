"""The errors that users can put right themselves. Commands print them without a traceback."""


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
