"""The folder of a run's releases: immutable, checksummed, and named by one pointer."""

import hashlib
import json
import math
import re
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args

from stream.atomic import publish, sync, write_text
from stream.duration import wall_time
from stream.errors import RunError
from stream.state import State, read_state, write_state

FORMAT = 1

# The files that name a release: the newest, the one to serve instead, and the one to go back to.
Pointer = Literal["current", "pinned", "rollback"]
Part = Literal["full", "delta"]

_MANIFEST, _HOLD = "release.json", "hold.json"

T = TypeVar("T")


class Refused(RunError):
    """A release cannot be used, and so neither can the deltas that build on it."""

    def __init__(self, name: str, why: str) -> None:
        super().__init__(f"the release {name} {why}")
        self.name = name


@dataclass(frozen=True)
class Entry:
    """What a release says of itself. A candidate that was held back has an entry and no files."""

    clock: int
    samples: int  # that the trainer had taken: its progress, which a stray time cannot inflate
    reason: str
    held: bool = False
    last: bool = False  # of a replay or a drain
    name: str = ""
    written: int = 0  # by the wall clock
    parent: tuple[str, str] | None = None  # the name and checksum of what its delta applies to
    files: dict[str, tuple[int, str]] = field(default_factory=dict)  # each one's size and SHA-256
    format: int = FORMAT
    checksum: str = ""  # of all the above

    def size(self, part: Part) -> int:
        """In bytes; 0 if it has no such part."""
        return sum(size for path, (size, _) in self.files.items() if path.startswith(part))

    def follows(self, other: "Entry | None") -> bool:
        return other is not None and self.parent == (other.name, other.checksum)


def number(name: str) -> int:
    return int(name[1:])


def name_of(text: str | int) -> str:
    """`12` and `r12` both stand for `r000012`."""
    if not (digits := re.fullmatch(r"r?([0-9]{1,18})", str(text))):
        raise RunError(f"{text!r} is not the name of a release, such as r000012")
    return f"r{int(digits[1]):06d}"


class Store:
    """Only the run's owner adds and removes releases. Anyone reads them, and takes no lock."""

    def __init__(self, run: Path) -> None:
        self.root = run / "releases"
        self._last: int | None = None
        self._entries: dict[str, Entry] = {}

    def names(self) -> list[str]:
        """Oldest first."""
        found = (path.name for path in self.root.glob("r*"))
        return sorted((name for name in found if re.fullmatch("r[0-9]+", name)), key=number)

    def entry(self, name: str) -> Entry:
        try:
            stored = json.loads((self.root / name / _MANIFEST).read_bytes())
            if stored["checksum"] != _checksum(stored) or stored["name"] != name:
                raise ValueError("it does not match its checksum")
        except (OSError, ValueError, KeyError, TypeError) as error:
            if not (self.root / name).exists():
                raise Refused(name, f"is not in {self.root}") from None
            raise Refused(name, f"is damaged: {_MANIFEST}: {error}") from None
        if stored["format"] > FORMAT:
            raise Refused(name, f"has format {stored['format']}: upgrade nearline")
        return Entry(**stored | {"parent": stored["parent"] and tuple(stored["parent"])})

    def entries(self) -> list[Entry]:
        """Those that can be read, oldest first."""
        known, self._entries = self._entries, {}
        for name in self.names():
            with suppress(Refused):
                self._entries[name] = known.get(name) or self.entry(name)
        return list(self._entries.values())

    def verify(self, entry: Entry) -> None:
        for path, (_, digest) in entry.files.items():
            try:
                if _digest(self.root / entry.name / path) != digest:
                    raise ValueError("it does not match its checksum")
            except (OSError, ValueError) as error:
                raise Refused(entry.name, f"is damaged: {path}: {error}") from None

    def read(self, entry: Entry, part: Part) -> State:
        self.verify(entry)
        try:
            return read_state(self.root / entry.name / part)
        except OSError as error:
            raise Refused(entry.name, f"cannot be read: {error}") from None

    def chain(self, name: str, have: Entry | None = None) -> list[Entry]:
        """The releases that make up `name`: from the one after `have`, or else from a full one."""
        chain = [self.entry(name)]
        while not ((first := chain[-1]).follows(have) or first.size("full")):
            if first.parent is None:
                raise Refused(name, f"was held back, and has no weights: {first.reason}")
            chain.append(self.entry(first.parent[0]))
            if not first.follows(chain[-1]):
                raise Refused(first.name, f"was made for another {chain[-1].name}")
        return chain[::-1]

    def verified(self, name: str) -> Entry:
        """Check all the files that make up `name`."""
        for entry in (chain := self.chain(name)):
            self.verify(entry)
        return chain[-1]

    def last_good(
        self, wanted: str | None, read: Callable[[str], T], after: str = "r0"
    ) -> tuple[T | None, list[Refused]]:
        """`read` that release, or else the newest before it that is not refused."""
        name = wanted or self._before(None, after)
        refusals: list[Refused] = []
        while name:
            try:
                return read(name), refusals
            except Refused as refusal:
                refusals.append(refusal)
                name = self._before(refusal.name, after)
        return None, refusals

    def add(self, entry: Entry, parts: dict[Part, State]) -> Entry:
        """Give it the next name and write it. Unless it is held, it becomes the current one."""
        if self._last is None:
            # The pointer counts too, since someone may have deleted the release that it names.
            self._last = max(map(number, [*self.names(), self.pointer("current") or "r0"]))
        draft = self.root / "unfinished"
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        for part, state in parts.items():
            (draft / part).mkdir()
            write_state(state, draft / part)
        files = {
            path.relative_to(draft).as_posix(): (path.stat().st_size, _digest(path))
            for path in sorted(draft.glob("*/*"))
        }
        self._last += 1
        entry = replace(entry, name=name_of(self._last), written=wall_time(), files=files)
        entry = replace(entry, checksum=_checksum(asdict(entry)))
        (draft / _MANIFEST).write_text(json.dumps(asdict(entry), indent=1))
        publish(draft, self.root / entry.name)
        if not entry.held:
            self.point("current", entry.name)
        return entry

    def remove(self, name: str) -> None:
        shutil.rmtree(self.root / name)

    def pointed(self, pointer: Pointer) -> tuple[str, int] | None:
        """The release that it names, and when it was set. None if it is not set, or unreadable."""
        try:
            stored = json.loads((self.root / f"{pointer}.json").read_bytes())
            return name_of(stored["release"]), int(stored["written"])
        except (OSError, ValueError, KeyError, TypeError, RunError):
            return None

    def pointer(self, pointer: Pointer) -> str | None:
        return pointed[0] if (pointed := self.pointed(pointer)) else None

    def is_damaged(self, pointer: Pointer) -> bool:
        path = self.root / f"{pointer}.json"
        # Looked at twice, since it may be set or removed meanwhile.
        return path.exists() and self.pointed(pointer) is None and path.exists()

    def point(self, pointer: Pointer, name: str | None) -> None:
        path = self.root / f"{pointer}.json"
        if name:
            write_text(
                path, json.dumps({"format": FORMAT, "release": name, "written": wall_time()})
            )
        elif path.exists():
            path.unlink()
            sync(self.root)

    def note_hold(self, note: Any) -> None:
        """Leave servers a note, which stands until the next release."""
        if current := self.pointer("current"):
            fields = {"format": FORMAT, "release": current, "note": note}
            write_text(self.root / _HOLD, json.dumps(fields | {"checksum": _checksum(fields)}))

    def hold_note(self) -> Any:
        """None unless candidates are being held back."""
        with suppress(OSError, ValueError, KeyError, TypeError):
            stored = json.loads((self.root / _HOLD).read_bytes())
            is_sound = stored["checksum"] == _checksum(stored) and stored["format"] <= FORMAT
            if is_sound and stored["release"] == self.pointer("current"):
                return stored["note"]
        return None

    def _before(self, name: str | None, after: str) -> str | None:
        """The newest release, of those that passed, between `after` and `name`."""
        high = number(name) if name else math.inf
        for each in reversed(self.names()):
            parts = (self.root / each / part for part in get_args(Part))
            if number(after) < number(each) < high and any(map(Path.exists, parts)):
                return each
        return None


def _checksum(fields: dict[str, Any]) -> str:
    text = json.dumps(fields | {"checksum": ""}, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
