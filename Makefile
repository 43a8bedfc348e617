# `make demo` and `make test` install what they need inside this folder.

PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALLER ?= $(BIN)/pip install
export PATH := $(PATH):$(CURDIR)/.mongodb/bin

.PHONY: demo test lint mongod

demo: .venv/installed
	$(BIN)/python examples/demo.py

test: .venv/installed mongod
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist loadgroup --no-loadscope-reorder

# mypy does not follow `package_dir`, so it is given the installed layout as a tree of links.
lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/mypy && mkdir -p build/mypy/minictl
	ln -s "$(CURDIR)"/minictl/* "$(CURDIR)/models" build/mypy/minictl/
	cd build/mypy && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache -p minictl

.venv/pyvenv.cfg: .python-version
	$(PYTHON) -m venv --clear .venv

.venv/installed: .venv/pyvenv.cfg setup.cfg pyproject.toml
	$(INSTALLER) --quiet --editable '.[dev]'
	touch $@

# FiftyOne needs MongoDB, and ships one for some systems only.
mongod: .venv/installed
	@command -v mongod >/dev/null || ls .venv/lib/*/site-packages/fiftyone/db/bin/mongod >/dev/null 2>&1 || { \
	  conda=$$(command -v micromamba || command -v mamba || command -v conda) || \
	    { echo "The tests need mongod. Put it on PATH, or install micromamba and run this again."; exit 1; }; \
	  "$$conda" create --yes --quiet --prefix "$(CURDIR)/.mongodb" --override-channels -c conda-forge mongodb; }
