#!/usr/bin/env bash
# The GPU's tests and benchmark. They need no install: only a Python, by default python3, that has
# torch, NumPy, Numba, pyarrow, safetensors, pytest and torch-rechub.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
python="${1:-python3}"

"$python" -c 'import sys, torch; sys.exit(0 if torch.cuda.is_available() else "torch finds no GPU")'
"$python" -m pytest --quiet --confcutdir tests/trainers tests/trainers/test_{launch,conformance}.py
"$python" -m benchmarks.steps
