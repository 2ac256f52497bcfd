"""The one way that anything is saved: a tree of arrays, Arrow tables and JSON values."""

import json
import shutil
from collections.abc import Callable, Collection
from copy import deepcopy
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

State = dict[str, Any]


class Stateful:
    """Saves the attributes named in `saved`. Parts, and lists or dicts of parts, save themselves.

    A state shares memory with its owner: write it out before the owner moves on.
    """

    saved: ClassVar[tuple[str, ...]] = ()

    def state_dict(self) -> State:
        return _each(self._parts(), lambda part: part.state_dict(), lambda value: value)

    def load_state_dict(self, state: State) -> None:
        self._restore(state, "load_state_dict")

    def track_changes(self) -> None:
        """Note what changes from now on, and forget what changed before."""
        _each(self._parts(), lambda part: part.track_changes(), lambda value: value)

    def changes(self) -> State:
        """A copy of the state, but of each table only the rows changed since `track_changes`."""
        if not self.saved:
            return deepcopy(self.state_dict())
        return _each(self._parts(), lambda part: part.changes(), deepcopy)

    def apply_changes(self, changes: State) -> None:
        """Bring a copy that was taken at `track_changes` up to date."""
        if self.saved:
            self._restore(changes, "apply_changes")
        else:
            self.load_state_dict(changes)

    def _parts(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.saved}

    def _restore(self, state: State, method: str) -> None:
        for name, part in self._parts().items():
            setattr(self, name, _restored(part, state[name], method))


def _each(value: Any, of_part: Callable[[Stateful], Any], of_plain: Callable[[Any], Any]) -> Any:
    if isinstance(value, Stateful):
        return of_part(value)
    if isinstance(value, list):
        return [_each(part, of_part, of_plain) for part in value]
    if isinstance(value, dict):
        return {name: _each(part, of_part, of_plain) for name, part in value.items()}
    return of_plain(value)


def _restored(value: Any, state: Any, method: str) -> Any:
    if isinstance(value, Stateful):
        getattr(value, method)(state)
        return value
    if isinstance(value, list):
        return [_restored(part, stored, method) for part, stored in zip(value, state, strict=True)]
    # A dict that starts empty gains its keys as it goes, and holds plain values.
    if isinstance(value, dict) and value:
        return {name: _restored(part, state[name], method) for name, part in value.items()}
    return state


def write_state(state: State, folder: Path) -> None:
    """Write the tree as JSON, with its arrays in safetensors and its tables in Arrow files."""
    arrays: dict[str, np.ndarray] = {}
    tables: list[pa.Table] = []

    def refer(value: Any) -> dict[str, Any]:
        if isinstance(value, pa.Table):
            tables.append(value)
            return {"$table": len(tables) - 1}
        name = str(len(arrays))
        arrays[name] = np.require(value, requirements="C")
        return {"$array": name}

    (folder / "state.json").write_text(json.dumps(state, default=refer))
    try:
        save_file(arrays, folder / "arrays.safetensors")
    except SafetensorError as error:
        raise OSError(f"cannot write to {folder}: {error}") from error
    # safetensors makes its file private, whatever the umask.
    shutil.copymode(folder / "state.json", folder / "arrays.safetensors")
    for index, table in enumerate(tables):
        with pa.ipc.new_file(str(folder / f"table-{index}.arrow"), table.schema) as writer:
            writer.write_table(table)


def read_state(folder: Path, only: Collection[str] | None = None) -> State:
    """The whole tree, or `only` those of these top-level parts that it has."""
    text = (folder / "state.json").read_text()
    if only is not None:
        text = json.dumps({name: part for name, part in json.loads(text).items() if name in only})

    def resolve(node: dict[str, Any]) -> Any:
        if "$table" in node:
            with pa.OSFile(str(folder / f"table-{node['$table']}.arrow")) as file:
                return pa.ipc.open_file(file).read_all()
        return arrays.get_tensor(node["$array"]) if "$array" in node else node

    with safe_open(folder / "arrays.safetensors", framework="np") as arrays:
        return json.loads(text, object_hook=resolve)
