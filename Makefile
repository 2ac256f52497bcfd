PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: demo test lint bench bench-live gpu install peers kafka kafka-stop

demo: $(INSTALLED)
	$(BIN)/nearline demo

# More workers than two cores, since the tests on Kafka spend much of their time waiting.
test: $(INSTALLED)
	$(BIN)/pytest --numprocesses 3 --dist loadfile

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(INSTALLED)
	$(BIN)/python -m benchmarks.parts

bench-live: peers
	$(BIN)/python -m benchmarks.live

gpu: peers
	benchmarks/gpu.sh $(BIN)/python

peers: $(INSTALLED)
	$(BIN)/uv pip install --quiet --python $(BIN)/python -c constraints.txt -e '.[bench]'

kafka: $(INSTALLED)
	@$(BIN)/python -m stream.kafka.local start

kafka-stop: $(INSTALLED)
	@$(BIN)/python -m stream.kafka.local stop

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt | $(BIN)/uv
	$(BIN)/uv pip install --compile-bytecode --python $(BIN)/python -c constraints.txt uv -e '.[dev]'
	@touch $@

# uv is installed last, so a set-up that stopped halfway starts again.
$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || { \
		echo "nearline needs Python 3.11 or newer, but $(PYTHON) gives: $$($(PYTHON) -V 2>&1)"; \
		echo "Name another with, for example: make $(or $(MAKECMDGOALS),demo) PYTHON=python3.12"; \
		exit 1; } >&2
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt uv
