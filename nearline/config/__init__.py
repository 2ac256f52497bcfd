"""A run's settings: the schema, reading it from TOML, and what may change in a stored run."""

from nearline.config.changes import check_changes
from nearline.config.reading import (
    ConfigLike,
    as_config,
    from_plain,
    load_config,
    to_plain,
    with_tables,
)
from nearline.config.schema import Config

__all__ = [
    "Config",
    "ConfigLike",
    "as_config",
    "check_changes",
    "from_plain",
    "load_config",
    "to_plain",
    "with_tables",
]
