PYTHON ?= python3
PEERS_PYTHON ?= python3.12
BIN := .venv/bin
GPU_PYTHON ?= $(BIN)/python
PEERS := .venv-peers/bin

OLDEST := .venv-oldest/bin
PARALLEL := --numprocesses auto --maxprocesses 4 --dist loadgroup
# The files with a GPU mark or the fixture `device`. Collecting the others would need a browser's and S3's packages.
GPU_TESTS = $(shell grep -rlwE 'mark\.gpu|device' tests --include='test_*.py' --exclude-dir=peers)

.PHONY: lab test lint docs test-oldest gpu faults peers bench

lab: .venv/ready
	$(BIN)/dynexplore lab $(ARGS)

test: .venv/ready lint docs browser
	$(BIN)/pytest $(PARALLEL) $(ARGS)

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: .venv/ready
	rm -rf build/manual && mkdir -p build/manual
	cp -r README.md CHANGELOG.md CONTRIBUTING.md docs notebooks build/manual
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

# The tests at the lowest releases that we allow, in an environment of about 7 GB.
# Those libraries call what their newer dependencies have deprecated, and that s3fs leaves its sessions open.
test-oldest: .venv-oldest/ready
	$(OLDEST)/pytest $(PARALLEL) -W ignore::DeprecationWarning -p no:unraisableexception $(ARGS)

# Every CUDA test, notebook and benchmark. GPU_PYTHON needs a CUDA build of PyTorch, and what CONTRIBUTING.md lists.
gpu:
	$(GPU_PYTHON) -c "import sys, torch; torch.cuda.is_available() or sys.exit('This PyTorch sees no GPU.')"
	$(GPU_PYTHON) -m pytest -m gpu --numprocesses auto --maxprocesses 8 $(GPU_TESTS) $(ARGS)
	$(GPU_PYTHON) -m benchmarks gpu training

# The fault tests at their full counts.
faults: .venv/ready
	DYNEXPLORE_FULL=1 $(BIN)/pytest --timeout 1800 -rP tests/faults tests/recording/test_recording.py tests/formats/test_rlds.py $(ARGS)

# The tests against the real LeRobot, which needs an environment of its own, of about 6 GB.
peers: .venv-peers/ready .venv-peers/v21/ready
	HF_HUB_OFFLINE=1 $(PEERS)/pytest tests/peers $(ARGS)

bench: .venv/ready .venv-peers/ready browser
	$(BIN)/python -m benchmarks $(ARGS)

.venv/ready: pyproject.toml constraints-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --constraint constraints-dev.txt --editable '.[formats,bags,sim,s3,hf,dev]'
	$(BIN)/python -m pip install --no-deps robomimic==0.3.0  # An oracle. Its loader needs none of its simulators.
	touch $@

.venv-oldest/ready: pyproject.toml constraints-oldest.txt
	$(PYTHON) -m venv .venv-oldest
	$(OLDEST)/python -m pip install --constraint constraints-oldest.txt --editable '.[formats,bags,sim,s3,hf,dev]'
	$(OLDEST)/python -m pip install --no-deps robomimic==0.3.0
	touch $@

.venv-peers/ready: pyproject.toml
	PYENV_VERSION=3.12 $(PEERS_PYTHON) -m venv .venv-peers
	$(PEERS)/python -m pip install 'lerobot[dataset,accelerate-dep,diffusion]==0.7.1' torch==2.14.1 torchvision==0.29.1 \
		hypothesis psutil pytest pytest-timeout --editable '.[formats,bags]'
	touch $@

# The last LeRobot that reads v2.1, with the releases of Hugging Face's libraries that it needs. One test uses them.
.venv-peers/v21/ready: .venv-peers/ready
	$(PEERS)/python -m pip install --no-deps --upgrade --target $(@D) lerobot==0.3.3 datasets==3.6.0 huggingface-hub==0.34.4
	touch $@

# The system's Chromium is used if there is one. Otherwise Playwright fetches its own.
.PHONY: browser
browser: .venv/ready
	@(command -v chromium || command -v chromium-browser || command -v google-chrome) >/dev/null \
		|| $(BIN)/playwright install chromium
