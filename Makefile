PYTHON ?= python3
CORE_TESTS = tests/kernels/test_compiler.py tests/kernels/test_simd.py tests/kernels/test_splitting.py tests/model/test_stored_models.py \
	tests/encoding/test_encoder.py tests/sinks tests/sources/test_files.py tests/sources/test_formats.py \
	tests/cli tests/test_bagging.py 'tests/test_docs.py::test_the_examples_run[python.md]'

.PHONY: demo test test-oldest lint

demo: .venv/installed
	.venv/bin/streamboost demo

# Three processes keep two cores busy, since many tests wait for a broker or a server.
test: .venv-test/installed
	.venv-test/bin/pytest --numprocesses 3 --dist loadgroup

# `test` has the newest versions that pyproject.toml allows. This has the oldest, beside the newest MLflow.
test-oldest: .venv-oldest/installed
	.venv-oldest/bin/pytest --numprocesses 2 $(CORE_TESTS)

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

.venv-oldest/installed: pyproject.toml .venv-test/installed
	$(PYTHON) -m venv --clear --without-pip .venv-oldest
	.venv-test/bin/uv pip install --quiet --python .venv-oldest --resolution lowest-direct --editable '.[sklearn]'
	.venv-test/bin/uv pip freeze --quiet --python .venv-oldest --exclude-editable | grep -E '^(numba|numpy|pyarrow|river)==' > .venv-oldest/oldest.txt
	.venv-test/bin/uv pip install --quiet --python .venv-oldest --constraints .venv-oldest/oldest.txt \
		'mlflow>=3.19' hypothesis polars pytest pytest-xdist xlsxwriter
	touch $@
