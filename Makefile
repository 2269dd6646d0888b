PYTHON ?= python3
BIN := .venv/bin
# The compiled loops and the pages are built by the install, so a change to either repeats it.
BUILT_FROM := pyproject.toml setup.py $(shell find src/stepsight/wire web -name node_modules -prune -o -type f \
	! -name '*.so' ! -name '*.pyc' -print)
# Stepsight itself installs no framework. The CPU build is the smaller one, where there is one.
TENSORFLOW := $(if $(filter Linux-x86_64,$(shell uname -s)-$(shell uname -m)),tensorflow-cpu,tensorflow)
OLDEST_TENSORFLOW := .venv/oldest-tensorflow

# The tests start hundreds of Python processes, and their installs leave compiling to the first import.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo check test test-oldest-tensorflow test-oldest-pipelines test-oldest-capture lint

demo: .venv/.package
	$(BIN)/stepsight demo

# The short loop: the linters, and the tests that need no service, browser or fresh framework process.
check: lint
	$(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder -m 'not (service or browser or framework_process)' \
		$(PYTEST_ARGS)

# More workers than CI has cores, since the hub's tests mostly wait.
test: .venv/.tools
	$(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder $(PYTEST_ARGS)

test-oldest-tensorflow: test-oldest-pipelines test-oldest-capture

# These need no compiled loops, so they can run while those are built. The list reaches every use of the private API.
test-oldest-pipelines: $(OLDEST_TENSORFLOW)/.ready
	STEPSIGHT_PIPELINE_SEEDS=0:13 $(OLDEST_TENSORFLOW)/bin/pytest @tests/data/on_oldest_tensorflow.txt $(PYTEST_ARGS)

test-oldest-capture: $(OLDEST_TENSORFLOW)/.ready .venv/.tools
	$(OLDEST_TENSORFLOW)/bin/pytest tests/capture/test_tensorflow.py $(PYTEST_ARGS)

lint: .venv/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	cd web && npm run --silent check

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.package: $(BUILT_FROM) | $(BIN)/pip
	$(BIN)/pip install --quiet --editable . $(TENSORFLOW)
	touch $@

# With its dependencies, tf_keras would install the GPU build of TensorFlow over ours.
.venv/.tools: $(BUILT_FROM) requirements-dev.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile --editable '.[s3,parquet,kubernetes]' $(TENSORFLOW) \
		--requirement requirements-dev.txt
	$(BIN)/pip install --quiet --no-compile --no-deps tf_keras
	touch $@ .venv/.package

$(OLDEST_TENSORFLOW)/.ready: pyproject.toml | $(BIN)/pip
	$(PYTHON) -m venv $(OLDEST_TENSORFLOW)
	$(PYTHON) -c 'import tomllib; print(*tomllib.load(open("$<", "rb"))["project"]["dependencies"], sep="\n")' > $@.txt
	$(OLDEST_TENSORFLOW)/bin/pip install --quiet --no-compile -r $@.txt '$(TENSORFLOW)==2.16.*' pytest psutil \
		hypothesis
	echo '$(CURDIR)/src' > "$$(echo $(OLDEST_TENSORFLOW)/lib/python*/site-packages)/stepsight.pth"
	touch $@
