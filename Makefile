PYTHON ?= python3
BIN := .venv/bin

.PHONY: lab test faults bench

lab: .venv/ready
	$(BIN)/dynexplore lab $(ARGS)

test: .venv/ready browser
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadgroup $(ARGS)

# The fault tests at their full counts.
faults: .venv/ready
	DYNEXPLORE_FULL=1 $(BIN)/pytest --timeout 1800 -rP tests/faults tests/recording/test_recording.py $(ARGS)

bench: .venv/ready browser
	$(BIN)/python -m benchmarks $(ARGS)

.venv/ready: pyproject.toml constraints-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --constraint constraints-dev.txt --editable '.[formats,sim,dev]'
	touch $@

# The system's Chromium is used if there is one. Otherwise Playwright fetches its own.
.PHONY: browser
browser: .venv/ready
	@(command -v chromium || command -v chromium-browser || command -v google-chrome) >/dev/null \
		|| $(BIN)/playwright install chromium
