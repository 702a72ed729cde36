PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test soak lint lock

run: .venv
	@exec $(BIN)/python manage.py up --demo $(if $(PORT),--port $(PORT))

test: .venv
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadfile -m "not slow"

soak: .venv
	$(BIN)/python -m tests.faults.soak

lint: .venv
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python manage.py makemigrations --check --dry-run
	$(BIN)/python manage.py spectacular --validate --fail-on-warn --file /dev/null

# The stamp is written last, so an interrupted install is taken up again.
.venv: .venv/installed
.venv/installed: requirements.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "fairhour needs Python 3.11 or later")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --no-deps --requirement requirements.txt
	$(BIN)/pip install --quiet --disable-pip-version-check --no-deps --no-build-isolation --editable .
	@touch $@

# Needs uv. Pins that still fit pyproject.toml are kept.
lock:
	uv pip compile --quiet pyproject.toml --all-extras --universal --python-version 3.11 --no-annotate \
		--custom-compile-command 'make lock' --output-file requirements.txt
