"""Reading a run, also while it is being written."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb
import pyarrow as pa

from nearline.config import from_plain
from nearline.views import create_views
from stream.errors import NearlineError, RunError
from trainers.checkpoints import Checkpoints, Manifest


class QueryError(NearlineError):
    """DuckDB refused a query or failed in it."""


class Run:
    """A run's folder. Each call reads it as of its latest checkpoint."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)

    def manifest(self) -> Manifest:
        """The resolved config, where every event went, and the trainer's counts."""
        manifest = Checkpoints(self.path).latest()
        if manifest is None:
            raise RunError(f"{self.path} is not a run, or has no checkpoint yet")
        return manifest

    def sql(self, query: str, parameters: Sequence[Any] = ()) -> pa.Table:
        """The result of a DuckDB query over the run's views."""
        with self.connect() as connection:
            return select(connection, query, parameters)

    @contextmanager
    def connect(self, manifest: Manifest | None = None) -> Iterator[duckdb.DuckDBPyConnection]:
        """A DuckDB connection that has the views, for several queries or a large result.

        They are as of `manifest`, whose files outlive it by five minutes, or else of the latest.
        """
        manifest = manifest or self.manifest()
        with TemporaryDirectory() as spill:
            options = {"temp_directory": spill, "autoinstall_known_extensions": "false"}
            try:
                with duckdb.connect(config={**options}) as connection:
                    connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
                    config = from_plain(manifest.config)
                    create_views(connection, self.path.resolve(), config, manifest)
                    yield connection
            except duckdb.Error as error:
                raise QueryError(str(error)) from error

    @contextmanager
    def querying(self, manifest: Manifest) -> Iterator[Callable[..., list[dict[str, Any]]]]:
        """As `connect`, but gives a function from SQL and its parameters to rows."""
        with self.connect(manifest) as connection:
            yield lambda query, *parameters: select(connection, query, parameters).to_pylist()


def select(
    connection: duckdb.DuckDBPyConnection, query: str, parameters: Sequence[Any] = ()
) -> pa.Table:
    result = connection.sql(query, params=list(parameters))
    return pa.table({}) if result is None else result.to_arrow_table()
