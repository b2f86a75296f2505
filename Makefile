# Every target works alone on a fresh clone: it makes .venv first.
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready
FOLDERS = $(shell $(PYTHON) -c 'import runpy; print(*runpy.run_path("schemas/version.py")["FOLDERS"])')
EXAMPLES := test_daily.py test_examples.py test_install.py test_onnx_proof.py test_torch.py test_tutorial.py
ORACLE := oracle serving/models/test_tables.py serving/test_networks.py \
	history reports/test_history_reports.py training/test_history_output.py \
	inference/test_kinds.py training/test_sklearn.py \
	$(patsubst %,transforms/test_%.py,onnx_rules onnx_text op_contract_in_onnx)
END_TO_END := pipelines serving release test_fuzz.py test_privacy.py
WITHOUT_S3 := $(patsubst %,tests/runners/test_%.py,bigquery dataflow docker portable)
OFFLINE := unshare --net sh -c 'ip link set lo up && exec "$$@"' sh
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: demo test test-end-to-end torch test-examples test-oracle runner-tools test-runners
.PHONY: runners-with-s3 runners-without-s3 javascript test-browser linked lint docs bench bench-store constraints

# pip would compile on one core, and the packages' own tests too. A few files aren't Python 3.
$(READY): schemas/version.py setup.py pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile -c constraints.txt --upgrade setuptools -e ".[dev,dask,delta,onnx,s3,tfds,integration]"
	$(BIN)/python -W ignore -m compileall -qq -j 0 -x '/tests/|_test\.py$$' .venv/lib $(FOLDERS) || true
	touch $@

demo: $(READY)
	TF_CPP_MIN_LOG_LEVEL=3 $(BIN)/python examples/demo.py

# xdist would leave the files with the fewest tests for last, and some of those are the slowest.
BY_FILE := $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder $(ORACLE:%=--ignore tests/%)

test: $(READY)
	$(BY_FILE) $(addprefix --ignore tests/,$(END_TO_END) runners browser $(EXAMPLES))

test-end-to-end: $(READY)
	$(BY_FILE) $(addprefix tests/,$(END_TO_END))

torch: $(READY)
	scripts/setup-torch.sh

test-examples: torch
	$(BIN)/pytest -n 2 $(addprefix tests/,$(EXAMPLES))

# Against tf.Transform's own pipeline, ONNX against TensorFlow and the models' libraries, history
# through every entrance, and drafts and the transformer against scikit-learn.
test-oracle: $(READY)
	$(BIN)/pytest -n 2 --dist loadfile $(addprefix tests/,$(ORACLE))

# Linux, as root. This needs a network, and the tests then have none.
runner-tools: $(READY)
	scripts/setup-runner-tests.sh

# In two halves, side by side. Only one has S3, as two SeaweedFS servers would share their sockets.
test-runners: runner-tools
	$(MAKE) -j 2 --keep-going --output-sync runners-with-s3 runners-without-s3

runners-with-s3:
	$(OFFLINE) $(BIN)/pytest -rs tests/runners $(addprefix --ignore ,$(WITHOUT_S3))

runners-without-s3:
	$(OFFLINE) $(BIN)/pytest -rs $(WITHOUT_S3)

javascript:
	scripts/setup-javascript.sh

test-browser: $(READY) javascript
	$(BIN)/pytest tests/browser

# mypy, import-linter and mkdocstrings read the package in its installed shape, through links.
linked:
	rm -rf build/linked/skewless && mkdir -p build/linked/skewless
	ln -s $(addprefix $(CURDIR)/,$(FOLDERS) $(wildcard skewless/*.py)) build/linked/skewless/

lint: $(READY) linked
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	cd build/linked && mypy --config-file ../../pyproject.toml -p skewless
	cd build/linked && lint-imports --no-cache --config ../../pyproject.toml

# It fails on a link to a page or an anchor that is not there.
docs: $(READY) linked
	rm -rf build/pages && mkdir build/pages
	git ls-files '*.md' docs examples benchmarks docker ':!tests' | xargs cp --parents -t build/pages
	$(BIN)/zensical build --clean --strict

bench: $(READY)
	$(BIN)/python benchmarks/run.py $(CASES)

bench-store: $(READY)
	$(OFFLINE) $(BIN)/python benchmarks/store/count_requests.py

# Beam asks for another google-apitools from Python 3.13 on.
constraints: $(READY)
	$(BIN)/pip freeze --all --exclude-editable --exclude pip --exclude google-apitools > constraints.txt
