PYTHON ?= python3

.PHONY: demo test lint

demo: .venv/installed
	.venv/bin/streamboost demo

test: .venv-test/installed
	.venv-test/bin/pytest --numprocesses 2 --dist loadgroup

lint: .venv-test/installed
	.venv-test/bin/ruff check .
	.venv-test/bin/ruff format --check .
	.venv-test/bin/mypy
	.venv-test/bin/lint-imports

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --editable .
	touch $@

.venv-test/installed: pyproject.toml
	$(PYTHON) -m venv .venv-test
	.venv-test/bin/pip install --quiet --editable '.[test,lint]'
	touch $@
