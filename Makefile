# `demo` and `test` need only Python 3.11+ and make. Choose the interpreter with PYTHON=...
PYTHON ?= python3
PORT ?= 8000
SOURCES := fs checkpoint service cli

.PHONY: demo test test-all lint types layers bench fuzz fixtures clean

demo: .venv/.installed
	.venv/bin/ckptlens info examples/checkpoints/llama-nf4
	.venv/bin/ckptlens serve examples/checkpoints --port $(PORT)

test: .venv/.test
	.venv/bin/python -m pytest -q -n auto --maxprocesses 4 --dist loadfile

# The tests that need frameworks, storage servers and a browser. CONTRIBUTING.md lists the programs.
test-all: test .venv-all/.installed
	bash .ci/install-servers
	.venv-all/bin/python -m pytest -q -m full

lint: .venv/.dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .

types: .venv/.dev .typecheck/ckptlens
	cd .typecheck && ../.venv/bin/mypy --config-file ../pyproject.toml -p ckptlens

layers: .venv/.dev .typecheck/ckptlens
	cd .typecheck && ../.venv/bin/lint-imports --config ../pyproject.toml --no-cache

# BENCH_PEERS names a Python that has benchmarks/requirements.txt, to use in place of .venv-peers.
NEEDS_PEERS := $(if $(BENCH_PEERS),,$(if $(ARGS),$(filter views% audit%,$(ARGS)),all))
bench: .venv-all/.installed $(if $(NEEDS_PEERS),.venv-peers/.installed)
	.venv-all/bin/python benchmarks/run.py $(ARGS)

fuzz: .venv/.fuzz
	.venv/bin/python tests/fuzz/run.py $(ARGS)

fixtures: .venv-all/.installed
	for writer in tests/fixtures/writers/*_cases.py; do \
		PYTHONPATH=tests .venv-all/bin/python $$writer || exit 1; done

clean:
	rm -rf .venv .venv-all .venv-peers .tools .typecheck .bench .fuzz build *.egg-info

# mypy and import-linter need the four folders under their installed names.
.typecheck/ckptlens:
	mkdir -p $@
	for folder in $(SOURCES); do ln -s ../../$$folder $@/$$folder; done

# An older pip cannot find a botocore that suits both moto and s3fs.
.venv/bin/python .venv-all/bin/python .venv-peers/bin/python:
	$(PYTHON) -m venv $(@:/bin/python=)
	$@ -m pip install -qq 'pip>=25'

.venv/.installed: pyproject.toml | .venv/bin/python
	.venv/bin/python -m pip install -qq -e .
	touch $@

.venv/.test .venv/.dev .venv/.fuzz: .venv/.%: pyproject.toml | .venv/bin/python
	.venv/bin/python -m pip install -qq -e '.[test,$*]'
	touch $@

.venv-all/.installed: pyproject.toml tests/requirements-full.txt | .venv-all/bin/python
	.venv-all/bin/python -m pip install -qq -e '.[all,test]' -r tests/requirements-full.txt
	touch $@

.venv-peers/.installed: benchmarks/requirements.txt | .venv-peers/bin/python
	.venv-peers/bin/python -m pip install -qq -r benchmarks/requirements.txt
	touch $@
