# Each target makes .venv and installs what it needs, from PyPI alone.
PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint requirements.txt --constraint tests/constraints.txt
ACCELERATOR := $(shell nvidia-smi --list-gpus >/dev/null 2>&1 && echo '[cuda]')
# Tests start many processes, which would each compile the same modules.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test lint pytest bench wheel

run: .venv/run.installed
	$(BIN)/python launch.py run

# Side by side, as the linters and the wheel would each leave a core idle.
test: .venv/dev.installed
	$(MAKE) --jobs=3 --no-print-directory lint wheel pytest

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p marn_jax
	$(BIN)/lint-imports

pytest: .venv/dev.installed
	JAX_PLATFORMS=cpu $(BIN)/pytest --numprocesses=auto --maxprocesses=8 --dist=loadfile \
		--no-loadscope-reorder

bench: .venv/bench.installed
	$(BIN)/python -m benchmarks.speed $(ROWS)

# Builds the wheel, and runs it away from the checkout on the packages of .venv.
wheel: .venv/run.installed
	rm -rf build dist
	$(BIN)/python -m pip wheel --quiet --no-deps --wheel-dir dist .
	$(BIN)/python -m pip install --quiet --no-deps --target build/installed dist/*.whl
	cd build && PYTHONPATH=installed MARN_CACHE=cache installed/bin/marn run \
		--config.baselines=avg_pool --config.train.steps=2 >/dev/null
	cd build && PYTHONPATH=installed ../$(BIN)/python -c \
		"import marn_jax as m; assert 'installed' in m.__file__; m.load_aggregator('sface')"

.venv/run.installed: pyproject.toml requirements.txt .python-version
	test "$$($(BIN)/python -V 2>&1)" = "$$($(PYTHON) -V)" || $(PYTHON) -m venv --clear .venv
	$(PIP) --editable '.$(ACCELERATOR)'
	touch $@

# These peers' own pins conflict with ours.
.venv/dev.installed .venv/bench.installed: .venv/%.installed: .venv/run.installed
	$(PIP) --no-compile --editable '.[$*]'
	$(PIP) --no-deps facenet-pytorch $(if $(filter bench,$*),openvino)
	touch $@
