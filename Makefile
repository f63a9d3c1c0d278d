# Each target installs what it needs, into .venv and .tools. Needs Python 3.11+, git and make.

VENDOR_CLIS := @anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.3 @google/gemini-cli@0.72.0 opencode-ai@1.19.5
TEST_RUNNERS := jest@30.5.2 vitest@4.1.12

# Programs from conda-forge. `make .tools/NAME/.installed` puts CONDA_NAME's packages in .tools/NAME/bin,
# which is on every recipe's PATH. To have the tests install one, add it to CONDA_TOOLS.
CONDA_node := "nodejs >=20"
CONDA_bubblewrap := "bubblewrap >=0.8"
CONDA_compose := "docker-compose >=2.24"
CONDA_rabbitmq := "rabbitmq-server 4.2.*"
CONDA_seaweedfs := "seaweedfs ==4.18"
CONDA_go := "go-nocgo >=1.24"
CONDA_temporal := "temporalio-cli ==1.7.0"
CONDA_gitea := "gitea ==1.25.5"
CONDA_actionlint := "actionlint ==1.7.12" "shellcheck >=0.10"
CONDA_nginx := "nginx >=1.24"
CONDA_TOOLS := compose rabbitmq seaweedfs gitea actionlint nginx
ifeq ($(shell uname -s),Linux)
CONDA_TOOLS += bubblewrap
endif
HAS_NODE := $(shell npm --version >/dev/null 2>&1 && node -p 'parseInt(process.versions.node) >= 18')
ifneq ($(HAS_NODE),true)
CONDA_TOOLS += node
endif

PYTHON ?= $(shell for name in python3 python3.14 python3.13 python3.12 python3.11 python; do \
	$$name -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$name && break; done)
# Tests mostly wait for other processes, so more workers than cores pay off.
JOBS ?= 4
TESTS ?=

BIN := .venv/bin
VENV := .venv/.installed
VALKEY := .tools/valkey/.installed
CLIS := .tools/clis/.installed
RUNNERS := .tools/runners/.installed
PEERS := .tools/peers/.installed
CONDA := $(CONDA_TOOLS:%=.tools/%/.installed)

# Gitea's folder has a git of its own, which must not hide the machine's. The tests find nginx by its path.
export PATH := $(subst /bin: ,/bin:,$(foreach tool,valkey $(filter-out gitea nginx,$(CONDA_TOOLS)),$(CURDIR)/.tools/$(tool)/bin:))$(PATH)
# Container images often set this, and every process would then compile each library anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help demo demo-review check test test-local-model soak chaos format-fixtures lint format install tools constraints always
.PHONY: test-shuffled coverage bench bench-api bench-tokens bench-capacity gallery

help:
	@echo 'make demo         fix a failing test in a small repository, with no account'
	@echo 'make demo-review  review a folder, with a planted fault that climbs both ladders'
	@echo 'make check        lint, and run the unit tests, in under a minute'
	@echo 'make test         run all the tests; TESTS=tests/unit/cli picks some, JOBS=2 sets how many run at once'
	@echo 'make test-shuffled  run them in a random order, to find one that leans on another; SEED=7 repeats an order'
	@echo 'make coverage     run them with branch coverage: a table by package, and build/coverage/html'
	@echo 'make test-local-model  run jobs on a small real model, through llama.cpp; downloads 500 MB'
	@echo 'make chaos        run a fleet under faults for ten minutes, and time its recovery; SEED=7 repeats one'
	@echo 'make bench        measure against the peers and the targets, for some minutes; ARGS=--help lists the parts'
	@echo 'make bench-api    submit 200 jobs a second to the HTTP API, with 500 event streams open'
	@echo 'make bench-tokens count the tokens that our own text adds, and show what calls share'
	@echo 'make bench-capacity  load one Redis with 500 simulated workers'
	@echo 'make gallery      picture each page of the dashboard in build/gallery; ARGS=--readme renews the one in the docs'
	@echo 'make soak         run the tests that are too large for make test'
	@echo 'make lint         check style, types, imports, schemas and the generated reference'
	@echo 'make format       fix what can be fixed of those'
	@echo 'make install      install the command as $(BIN)/okstra-workers'
	@echo 'make tools        install the programs that the tests run'
	@echo 'make constraints  pin the newest allowed version of each library'

demo: $(VENV) $(VALKEY)
	$(BIN)/okstra-workers demo --fix

demo-review: $(VENV) $(VALKEY)
	$(BIN)/okstra-workers demo

# Unit tests never wait, so one process a core is best.
check: lint
	$(BIN)/pytest -q -n auto --maxprocesses $(JOBS) --dist worksteal tests/unit

test: $(VENV) tools
	$(BIN)/pytest -q -n $(JOBS) --dist worksteal $(TESTS)

# Work stealing already runs a file's tests in any order, but seldom, so it hides a test that needs one order.
test-shuffled: override TESTS += --random-order-seed $(or $(SEED),$(shell date +%s))
test-shuffled: test

coverage: $(VENV) tools
	$(BIN)/python -m tests.measure_coverage -q -n $(JOBS) --dist worksteal $(TESTS)

LOCAL_MODEL ?= .tools/local-model

test-local-model: $(VENV) $(VALKEY) $(LOCAL_MODEL)/model.gguf
	LOCAL_MODEL=$(LOCAL_MODEL) $(BIN)/pytest -q -s --timeout 900 tests/local_model/whole_run.py

$(LOCAL_MODEL)/model.gguf: | $(VENV)
	$(BIN)/python .ci/conda_install.py $(@D)/llama "llama.cpp * cpu*"
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python $(@D)/python
	$(BIN)/uv pip install --quiet --python $(@D)/python gguf numpy huggingface_hub
	$(@D)/python/bin/hf download HuggingFaceTB/SmolLM2-135M-Instruct --local-dir $(@D)/source \
		config.json tokenizer.json tokenizer_config.json model.safetensors
	$(@D)/python/bin/python tests/local_model/convert.py $(@D)/source $@.part
	mv $@.part $@

chaos: $(VENV) $(VALKEY) .tools/seaweedfs/.installed
	$(BIN)/python -m tests.chaos $(if $(SEED),--seed $(SEED))

# The pages need no peer.
bench: $(VENV) $(VALKEY) $(if $(filter pages batch-pages diff-pages transcript-pages,$(ARGS)),,$(PEERS) .tools/temporal/.installed)
	$(BIN)/python -m benchmarks $(ARGS)

bench-api: $(VENV) $(VALKEY)
	$(BIN)/python -m benchmarks.api

bench-tokens: $(VENV) tools
	$(BIN)/python -m benchmarks.tokens

bench-capacity: $(VENV) $(VALKEY)
	$(BIN)/python -m benchmarks.capacity

gallery: $(VENV) tools
	$(BIN)/python -m tests.gallery $(ARGS)

format-fixtures: $(VENV) tools
	$(BIN)/python -m tests.formats.generate

soak: $(VENV) tools .tools/go/.installed
	$(BIN)/pytest -q -m soak --timeout 3000 --durations 5 $(TESTS)

lint: $(VENV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports
	$(BIN)/python scripts/schemas.py schemas --check
	$(BIN)/python scripts/reference.py --check

format: $(VENV)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .
	$(BIN)/python scripts/schemas.py schemas
	$(BIN)/python scripts/reference.py

install: $(VENV)

tools: $(VALKEY) $(CONDA) $(CLIS) $(RUNNERS)

constraints: | $(BIN)/uv
	grep '^#' constraints.txt > .venv/constraints.new
	printf 'hatchling\nuv\n' | $(BIN)/uv pip compile --quiet --python $(BIN)/python --python-version 3.11 \
		--universal --all-extras --no-header --no-annotate pyproject.toml - >> .venv/constraints.new
	mv .venv/constraints.new constraints.txt

$(BIN)/uv:
	@test -n "$(PYTHON)" || { echo 'Python 3.11 or later was not found. Name it: make PYTHON=PATH' >&2; exit 1; }
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt uv

# uv is quicker, but only pip reads pip's settings, such as a company's mirror.
$(VENV): pyproject.toml constraints.txt | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python -c constraints.txt -b constraints.txt -e '.[dev]' \
		|| $(BIN)/python -m pip install --quiet -c constraints.txt -e '.[dev]'
	@touch $@

$(VALKEY): | $(VENV)
	$(BIN)/python -m okstra_workers.embedded $(@D)
	@touch $@

$(PEERS): benchmarks/peers/requirements.txt | $(VENV)
	$(BIN)/python -m venv --without-pip $(@D)
	$(BIN)/uv pip install --quiet --python $(@D)/bin/python -r $< \
		|| $(BIN)/python -m pip --python $(@D)/bin/python install --quiet -r $<
	@touch $@

# The stamps below hold what was asked for, so that a changed pin installs again.
# The install scripts of claude and opencode put their binaries in place, and npm wants that allowed by name.
$(CLIS): always | $(CONDA)
	@test "$$(cat $@ 2>/dev/null)" = '$(VENDOR_CLIS)' || { echo 'Installing $(VENDOR_CLIS)' \
		&& mkdir -p $(@D) && echo '{"allowScripts": {"@anthropic-ai/claude-code": true, "opencode-ai": true}}' > $(@D)/package.json \
		&& npm install --prefix $(@D) --no-package-lock --no-audit --no-fund $(VENDOR_CLIS) \
		&& echo '$(VENDOR_CLIS)' > $@; }

$(RUNNERS): always | $(CONDA)
	@test "$$(cat $@ 2>/dev/null)" = '$(TEST_RUNNERS)' || { echo 'Installing $(TEST_RUNNERS)' \
		&& mkdir -p $(@D) && echo '{}' > $(@D)/package.json \
		&& npm install --prefix $(@D) --no-package-lock --no-audit --no-fund --ignore-scripts $(TEST_RUNNERS) \
		&& echo '$(TEST_RUNNERS)' > $@; }

.tools/%/.installed: always | $(VENV)
	@test "$$(cat $@ 2>/dev/null)" = '$(CONDA_$*)' || { echo 'Installing $(CONDA_$*) from conda-forge' \
		&& $(BIN)/python .ci/conda_install.py $(@D) $(CONDA_$*) \
		&& echo '$(CONDA_$*)' > $@; }
