# `make demo` and `make test` install what they need. On Debian or Ubuntu that may ask for sudo.
# The supported versions of Python, the preferred one first.
PYTHON_VERSIONS := $(file <.python-version) 3.13 3.12 3.11 3.10
find_python = $(or $(shell make/find-python.sh $(1)),$(error No suitable Python found: install Python $(firstword $(1))))
PYTHON ?= $(call find_python,$(PYTHON_VERSIONS))
VENV ?= .venv
WORKERS ?= 4
BIN := $(VENV)/bin
CONSTRAINTS := constraints/development.txt
PIP_INSTALL := -m pip install --quiet --disable-pip-version-check --constraint $(CONSTRAINTS)
# Needs the pinned pip, which create_venv installs.
PIP_BUILD := $(PIP_INSTALL) --build-constraint $(CONSTRAINTS)
APT := $(if $(filter 0,$(shell id -u)),,sudo) env DEBIAN_FRONTEND=noninteractive apt-get -qq
export PATH := $(PATH):/usr/sbin
# setuptools announces every editable install of several package folders.
$(VENV)/.demo $(VENV)/.test: export PYTHONWARNINGS := ignore:Editable installation

NEEDS := mosquitto
-include make/*.mk
.DEFAULT_GOAL := demo

.PHONY: demo test bench mosquitto

demo: $(VENV)/.demo
	@$(BIN)/python demo/demo.py

test: $(VENV)/.test $(NEEDS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m compileall -q edge trainer  # the tests start hundreds of processes
	$(BIN)/pytest --numprocesses $(WORKERS) --dist loadfile

BENCHES ?= analysis parcels regions library idle service recordings teaching web commands storage history house home fleet day
bench: $(VENV)/.test $(NEEDS)
	@set -e; for name in $(BENCHES); do echo "== $$name"; PYTHONPATH=tests $(BIN)/python -m benchmarks.$$name; done

mosquitto:
	@command -v mosquitto >/dev/null && command -v openssl >/dev/null || \
		{ $(APT) update && $(APT) install -y mosquitto openssl; }

# $(call create_venv,DIRECTORY,PYTHON) replaces an existing environment only if its Python is unsupported.
define create_venv
@$(2) -c 'import ensurepip' 2>/dev/null || { $(APT) update && $(APT) install -y python3-venv; }
@$(1)/bin/python -c 'import pip, sys; sys.exit("%d.%d" % sys.version_info[:2] not in sys.argv)' \
	$(PYTHON_VERSIONS) 2>/dev/null || $(2) -m venv $(if $(wildcard $(1)/pyvenv.cfg),--clear) $(1)
$(1)/bin/python $(PIP_INSTALL) pip
endef

$(VENV)/.created: .python-version $(CONSTRAINTS)
	$(call create_venv,$(VENV),$(PYTHON))
	@touch $@

$(VENV)/.demo: pyproject.toml $(VENV)/.created
	$(BIN)/python $(PIP_BUILD) --editable . --group demo
	@touch $@

$(VENV)/.test: pyproject.toml $(VENV)/.created
	$(BIN)/python $(PIP_BUILD) --editable '.[trainer,tflite]' --group demo --group test
	@touch $@
