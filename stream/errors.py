"""The errors that users can put right themselves. Commands print them without a traceback."""


class NearlineError(Exception):
    """Something that the user asked for cannot be done; the message says why."""


class ConfigError(NearlineError):
    """A setting is unknown, out of range, or at odds with another or with the stored run."""


class InputError(NearlineError):
    """A log or a table cannot be learned from."""


class RunError(NearlineError):
    """A run folder is missing, in use, damaged or of a newer format."""
