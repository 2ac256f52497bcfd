"""A copy of a run in which some of the lake's tables are written by the test."""

import json
import shutil
from contextlib import contextmanager
from dataclasses import asdict

import nearline
from nearline.config import from_plain
from trainers.checkpoints import Checkpoints
from trainers.lake import Lake


@contextmanager
def forging(run, folder):
    """Gives a lake, whose tables replace the copy's, and the manifest, which may be changed."""
    shutil.copytree(run.path, folder)
    manifest = nearline.Run(folder).manifest()
    lake = Lake(from_plain(manifest.config).layout)
    lake.begin(folder / "lake", "forged")
    yield lake, manifest
    for table, path in lake.seal().items():
        manifest.lake[table] = [path.relative_to(folder).as_posix()]
        manifest.tail.pop(table, None)
    stored = Checkpoints(folder).folder(manifest.number) / "manifest.json"
    stored.write_text(json.dumps(asdict(manifest)))
