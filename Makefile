PYTHON ?= python3
PEERS_PYTHON ?= python3.12
BIN := .venv/bin
PEERS := .venv-peers/bin

.PHONY: lab test faults peers bench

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

# The tests against the real LeRobot, which needs an environment of its own, of about 6 GB.
peers: .venv-peers/ready
	HF_HUB_OFFLINE=1 $(PEERS)/pytest tests/peers $(ARGS)

bench: .venv/ready .venv-peers/ready browser
	$(BIN)/python -m benchmarks $(ARGS)

.venv/ready: pyproject.toml constraints-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --constraint constraints-dev.txt --editable '.[formats,sim,dev]'
	$(BIN)/python -m pip install --no-deps robomimic==0.3.0  # An oracle. Its loader needs none of its simulators.
	touch $@

.venv-peers/ready: pyproject.toml
	PYENV_VERSION=3.12 $(PEERS_PYTHON) -m venv .venv-peers
	$(PEERS)/python -m pip install 'lerobot[dataset]==0.7.1' torch==2.14.1 torchvision==0.29.1 \
		hypothesis pytest pytest-timeout --editable '.[formats]'
	touch $@

# The system's Chromium is used if there is one. Otherwise Playwright fetches its own.
.PHONY: browser
browser: .venv/ready
	@(command -v chromium || command -v chromium-browser || command -v google-chrome) >/dev/null \
		|| $(BIN)/playwright install chromium
