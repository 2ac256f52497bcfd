"""What each entry point loads, seen from a fresh interpreter."""

import subprocess
import sys
from pathlib import Path

import pytest

import nearline

ROOT = Path(__file__).parents[2]


def python(*arguments):
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)


def test_trainers_imports_on_a_bare_gpu_host():
    modules = [
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        for path in (ROOT / "trainers").rglob("*.py")
    ]
    loaded = set(
        python("-c", f"import sys, {', '.join(modules)}; print(*sys.modules)").stdout.split()
    )
    assert {"trainers.trainer", "torch"} <= loaded
    assert not loaded & {"duckdb", "msgspec", "rich", "kafka", "aiokafka", "faust", "nearline"}


@pytest.mark.parametrize("command", [[], ["replay"], ["sql"], ["simulate"], ["demo"]], ids=str)
def test_help_loads_no_heavy_library(command):
    finished = python("-X", "importtime", "-m", "nearline", *command, "--help")
    loaded = {line.rpartition("|")[2].strip() for line in finished.stderr.splitlines()}
    assert finished.stdout.startswith(" ".join(["usage: nearline", *command]))
    assert "nearline.cli" in loaded
    assert not loaded & {"torch", "numba", "duckdb", "pyarrow"}


def test_every_public_name_can_be_imported_and_no_other():
    assert [getattr(nearline, name).__name__ for name in nearline.__all__] == nearline.__all__
    assert not hasattr(nearline, "Engine")
