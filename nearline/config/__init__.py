"""A run's settings: the schema, reading it from TOML, and what may change in a stored run."""

from nearline.config.changes import check_changes
from nearline.config.reading import from_plain, load_config, to_plain
from nearline.config.schema import Config

__all__ = ["Config", "check_changes", "from_plain", "load_config", "to_plain"]
