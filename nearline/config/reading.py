"""Settings from and to plain values, with errors that name the setting."""

import tomllib
from collections.abc import Callable
from dataclasses import MISSING, fields, is_dataclass, replace
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import msgspec

from nearline.config.schema import Config
from stream.duration import Duration
from stream.errors import ConfigError, check_known

ConfigLike = Config | dict[str, Any] | str | Path


def as_config(given: ConfigLike | None) -> Config | None:
    """From a TOML file's path, or from nested dicts."""
    if isinstance(given, str | Path):
        return load_config(given)
    return from_plain(given) if isinstance(given, dict) else given


def load_config(path: str | Path) -> Config:
    """Read a TOML file. The paths of tables in it are relative to its folder."""
    path = Path(path)
    config = _from_file(path, from_plain)
    tables: dict[str, Any] = {
        role: replace(table, path=str(path.resolve().parent / Path(table.path).expanduser()))
        for role, table in (("users", config.input.users), ("items", config.input.items))
        if table and not table.path.startswith("{log_dir}")
    }
    alerts = config.alerts.as_read_from(path)
    return replace(config, input=replace(config.input, **tables), alerts=alerts)


def with_tables(config: Config, given: ConfigLike, names: tuple[str, ...]) -> Config:
    """`config`, with whatever settings `given` has in the top-level tables of these `names`."""
    if isinstance(given, str | Path):
        return _from_file(Path(given), lambda plain: with_tables(config, plain, names))
    ours, theirs = to_plain(config), to_plain(given)
    check_known("the top level", theirs, ours)
    for name in set(names).intersection(theirs):
        ours[name] = ours[name] | theirs[name] if isinstance(theirs[name], dict) else theirs[name]
    return from_plain(ours)


def _from_file(path: Path, convert: Callable[[dict[str, Any]], Config]) -> Config:
    try:
        return convert(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from error
    except (ConfigError, tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise ConfigError(f"{path}: {error}") from error


def from_plain(settings: dict[str, Any]) -> Config:
    """A config from nested dicts, as TOML or JSON gives them."""
    return _convert(settings, Config, "")


def to_plain(value: Any) -> Any:
    """As it is stored, so with no secrets."""
    if is_dataclass(value):
        names = (field.name for field in fields(value) if "secret" not in field.metadata)
        return {name: to_plain(getattr(value, name)) for name in names}
    if isinstance(value, dict):
        return {name: to_plain(each) for name, each in value.items()}
    if isinstance(value, tuple | list):
        return [to_plain(each) for each in value]
    return str(value) if isinstance(value, Duration) else value


def _convert(value: Any, kind: Any, name: str) -> Any:
    origin, choices = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        if value is None and NoneType in choices:
            return None
        fitting = (each for each in choices if is_dataclass(each) == isinstance(value, dict))
        return _convert(value, next((k for k in fitting if k is not NoneType), choices[0]), name)
    if origin is Literal:
        check_known(name, [str(value)], choices)
        return value
    if not is_dataclass(kind) and origin is not dict:
        try:
            return msgspec.convert(value, kind, dec_hook=lambda _, text: Duration.parse(text))
        except msgspec.ValidationError as error:
            raise ConfigError(f"{name}: {error}") from error
    if not isinstance(value, dict):
        raise ConfigError(f"{name}: expected a table, written [{name}]")
    prefix = f"{name}." if name else ""
    if origin is dict:
        return {key: _convert(each, choices[1], prefix + key) for key, each in value.items()}
    hints = get_type_hints(kind)
    check_known(name or "the top level", value, hints)
    for field in fields(kind):
        if field.name not in value and field.default is field.default_factory is MISSING:
            raise ConfigError(f"{prefix}{field.name} is missing")
    given = {key: _convert(each, hints[key], prefix + key) for key, each in value.items()}
    try:
        return kind(**given)
    except ConfigError as error:
        raise ConfigError(f"{name}: {error}" if name else str(error)) from error
