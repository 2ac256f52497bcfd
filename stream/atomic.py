"""Making files appear whole or not at all, even across a power cut."""

import os
from pathlib import Path


def sync(path: Path) -> None:
    """Wait until a file, or a folder's list of names, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def publish(draft: Path, target: Path) -> None:
    """Put a finished file or folder in its place in one step."""
    for path in (*draft.rglob("*"), draft):
        sync(path)
    draft.replace(target)
    sync(target.parent)


def write_text(target: Path, text: str) -> None:
    draft = target.with_name(f".{target.name}.new")
    draft.write_text(text)
    publish(draft, target)
