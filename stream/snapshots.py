"""The snapshots of a part that moves between workers. Only its latest owner can commit one."""

import json
import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from stream.atomic import publish
from stream.errors import RunError
from stream.state import State, read_state, write_state

_KEPT = 2


class Fenced(Exception):
    """Another worker has claimed the part since."""


class Snapshots:
    """Each owner has a folder, named by its epoch, in which it writes its drafts. A claim takes
    the earlier owners' folders away, so the rename that would commit one of theirs fails.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._epoch: Path | None = None

    def claim(self) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        while True:
            earlier = sorted(self._folder.glob("epoch-*"))
            number = int(earlier[-1].name.removeprefix("epoch-")) + 1 if earlier else 1
            with suppress(FileExistsError):
                (self._folder / f"epoch-{number:012d}").mkdir()
                break
        self._epoch = self._folder / f"epoch-{number:012d}"
        for epoch in earlier:
            self._discard(epoch)

    def save(self, position: int, state: State, note: Any = None) -> None:
        """`note` is JSON, which others can read without loading the state."""
        assert self._epoch
        draft, target = self._epoch / "draft", self._folder / f"{position:020d}"
        try:
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir()
            # The state at a position is the same whoever got there.
            if not target.exists():
                write_state(state, draft)
                (draft / "note.json").write_text(json.dumps(note))
                publish(draft, target)
            for older in self._committed()[:-_KEPT]:
                self._discard(older)
        except Exception:
            if self._epoch.exists():
                raise
            raise Fenced from None

    def load(self, only: Collection[str] | None = None) -> State | None:
        return self._read(lambda folder: read_state(folder, only))

    def note(self) -> Any:
        return self._read(lambda folder: json.loads((folder / "note.json").read_text()))

    def _read(self, read: Any) -> Any:
        while committed := self._committed():
            try:
                return read(committed[-1])
            except MemoryError:
                raise
            except Exception as error:
                # Unless its owner has just moved on.
                if committed[-1].exists():
                    raise RunError(
                        f"the snapshot {committed[-1]} cannot be read ({error}). "
                        "Move it away to go on from the one before"
                    ) from error
        return None

    def _committed(self) -> list[Path]:
        return sorted(self._folder.glob("[0-9]" * 20))

    def _discard(self, folder: Path) -> None:
        """In one step, by way of the owner's own folder."""
        assert self._epoch
        with suppress(FileNotFoundError):
            shutil.rmtree(folder.rename(self._epoch / folder.name), ignore_errors=True)
