"""The one way that anything is saved: a tree of arrays, Arrow tables and JSON values."""

import json
import shutil
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
from safetensors.numpy import load_file, save_file

State = dict[str, Any]


class Stateful:
    """Saves the attributes named in `saved`. Parts, and lists or dicts of parts, save themselves.

    A state shares memory with its owner: write it out before the owner moves on.
    """

    saved: ClassVar[tuple[str, ...]] = ()

    def state_dict(self) -> State:
        return {name: _state_of(getattr(self, name)) for name in self.saved}

    def load_state_dict(self, state: State) -> None:
        for name in self.saved:
            setattr(self, name, _restored(getattr(self, name), state[name]))


def _state_of(value: Any) -> Any:
    if isinstance(value, Stateful):
        return value.state_dict()
    if isinstance(value, list):
        return [_state_of(part) for part in value]
    if isinstance(value, dict):
        return {name: _state_of(part) for name, part in value.items()}
    return value


def _restored(value: Any, state: Any) -> Any:
    if isinstance(value, Stateful):
        value.load_state_dict(state)
        return value
    if isinstance(value, list):
        return [_restored(part, stored) for part, stored in zip(value, state, strict=True)]
    # A dict that starts empty gains its keys as it goes, and holds plain values.
    if isinstance(value, dict) and value:
        return {name: _restored(part, state[name]) for name, part in value.items()}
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
    save_file(arrays, folder / "arrays.safetensors")
    # safetensors makes its file private, whatever the umask.
    shutil.copymode(folder / "state.json", folder / "arrays.safetensors")
    for index, table in enumerate(tables):
        with pa.ipc.new_file(str(folder / f"table-{index}.arrow"), table.schema) as writer:
            writer.write_table(table)


def read_state(folder: Path) -> State:
    arrays = load_file(folder / "arrays.safetensors")

    def resolve(node: dict[str, Any]) -> Any:
        if "$table" in node:
            with pa.OSFile(str(folder / f"table-{node['$table']}.arrow")) as file:
                return pa.ipc.open_file(file).read_all()
        return arrays[node["$array"]] if "$array" in node else node

    return json.loads((folder / "state.json").read_text(), object_hook=resolve)
