PYTHON ?= python3
PYTHON39 ?= python3.9
SEEDS ?= 1 2 3 4 5
VENV := .venv
BIN := $(VENV)/bin
SOURCE := $(shell find frontend sim factory data pool pilot -type f -not -name '*.pyc' | sort)
IN_TREES := test-in-trixie test-in-forky

.PHONY: install demo test test-large test-fast test-shares test-sites test-versions $(IN_TREES) chaos runtime services image test-pilot docs lint bench scale soak clean FORCE

install: $(VENV)/linked

demo: install
	$(BIN)/glidepool demo

# Most tests spend their time waiting for daemons, so there are more workers than cores.
WORKERS = --dist worksteal --tx '6*popen//python=tests/system/isolated $(BIN)/python'

test: runtime
	$(BIN)/pytest $(WORKERS) -m 'not large' $(ARGS)

# Two of those tests again, each with a thousand jobs.
test-large: runtime
	$(BIN)/pytest $(WORKERS) -m large tests/system $(ARGS)

# All that needs no pool.
test-fast: install $(VENV)/dev
	$(BIN)/pytest -n auto --dist worksteal --ignore tests/system $(ARGS)

# Fair share in a closed loop; `make test` runs the first few of these pools.
test-shares: install $(VENV)/dev
	GLIDEPOOL_RANDOM_POOLS=2000 $(BIN)/pytest -n auto -q tests/sim/test_shares.py $(ARGS)

# As root, on Debian. Each of the workers has a network and services of its own.
test-sites: services image
	$(BIN)/pytest --dist worksteal --tx '3*popen//python=tests/services/isolated $(BIN)/python' \
		tests/services tests/pool/ledger/test_store.py tests/pool/ledger/sums/test_core_time.py $(ARGS)

# The same, for Slurm and ARC as newer releases of Debian have them. Both run at once.
test-versions: services
	$(MAKE) --no-print-directory --keep-going --output-sync --jobs $(IN_TREES)

TREE_PACKAGES = curl iproute2 mariadb-client-core mariadb-server-core mount munge nordugrid-arc-arex \
	nordugrid-arc-plugins-needed openssh-client openssh-server openssl passwd procps python3 slurm-client slurmctld \
	slurmd slurmdbd
SITE_TESTS = $(wildcard $(foreach name,arc batch ces contract slurm,tests/services/test_$(name)*.py))
OTHER_SITES = local or sge or grid_engine or htcondor

$(IN_TREES): test-in-%:
	tests/services/debian-tree $* /var/tmp/glidepool-$* $(TREE_PACKAGES)
	@dpkg-query --admindir /var/tmp/glidepool-$*/var/lib/dpkg --show slurmctld nordugrid-arc-arex
	$(BIN)/pytest --dist worksteal --tx '3*popen//python=tests/services/in-tree /var/tmp/glidepool-$* $(BIN)/python' \
		-p no:cacheprovider -k 'not ($(OTHER_SITES))' $(SITE_TESTS) $(ARGS)

# As root, on Debian.
chaos: services
	GLIDEPOOL_CHAOS_SEEDS='$(SEEDS)' tests/services/isolated $(BIN)/pytest -s tests/services/test_chaos.py

services: runtime
	tests/services/install

image: services
	tests/services/build-image $(BIN)/python

# HTCondor is fetched before the tests start, since they have no network.
runtime: install $(VENV)/dev
	$(BIN)/python -c 'from glidepool.pool.condor import runtime; runtime.find(None, lambda *_: None)'

# The pilot's own tests under Python 3.9, and then real pilots that it runs.
test-pilot: install $(VENV)/dev
	$(PYTHON39) -m venv $(VENV)/py39
	$(VENV)/py39/bin/pip install --quiet pytest pytest-timeout
	GLIDEPOOL_TEST_RUNTIME=$$($(BIN)/python -c 'from glidepool.pool.condor import runtime; print(runtime.find(None, print))' | tail -1) \
		PYTHONPATH=$$(echo build/__editable__.*) $(VENV)/py39/bin/pytest tests/pilot
	GLIDEPOOL_TEST_PILOT_PYTHON=$(PYTHON39) $(BIN)/pytest -n 3 tests/system/test_worker.py

docs: install
	$(BIN)/python docs/settings.py > docs/settings.md

lint: install $(VENV)/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	cd $(VENV) && bin/mypy --config-file ../pyproject.toml -p glidepool
	$(BIN)/lint-imports

# As root, on Debian, for the part that needs Slurm. TRACES is a folder; see docs/performance.md.
bench: install $(VENV)/bench
ifdef TRACES
	$(BIN)/python benchmarks/bad_nodes.py $(TRACES)/LPC-EGEE-2004-1.2-cln.swf.gz
	$(BIN)/python benchmarks/policies.py $(TRACES) $(VECTORS)
endif
	$(BIN)/python benchmarks/spine.py
	$(BIN)/python benchmarks/fair_share.py
	$(BIN)/python benchmarks/planning.py
	$(BIN)/python benchmarks/large_queue.py
	$(BIN)/python benchmarks/datasets.py
	$(BIN)/python benchmarks/dashboard.py
	tests/services/install
	$(BIN)/python benchmarks/slurm_peers.py

scale: install
	$(BIN)/python benchmarks/scale.py

soak: install
	$(BIN)/python benchmarks/soak.py

clean:
	rm -rf $(VENV) build dist *.egg-info

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "glidepool needs Python 3.11 or later: make PYTHON=...")'
	$(PYTHON) -m venv $(VENV)

# The editable install links each file, so it is redone when the list of files changes.
$(VENV)/files: FORCE | $(BIN)/python
	@echo '$(SOURCE)' | cmp -s - $@ || echo '$(SOURCE)' > $@

INSTALL = $(BIN)/pip install --quiet --config-settings editable_mode=strict --editable
# As pip does for a wheel, or a Python that may not write bytecode would compile at every command.
COMPILE = $(BIN)/python -m compileall -q build/__editable__.*

$(VENV)/linked: pyproject.toml $(VENV)/files
	@echo Installing glidepool in $(VENV)...
	@$(INSTALL) .
	@$(COMPILE)
	@touch $@

$(VENV)/dev $(VENV)/bench: pyproject.toml | $(VENV)/linked
	$(INSTALL) '.[$(@F)]'
	@$(COMPILE)
	@touch $@
