# Slow proofs against the real programs. Home Assistant needs a Python of its own, 3.14.2 or newer:
# it is taken from the PATH, or else from conda-forge with micromamba.
HOME_ASSISTANT ?= 2026.12.4
NODE_RED ?= 4
HA := $(VENV)/home-assistant-$(HOME_ASSISTANT)
NR := $(VENV)/node-red-$(NODE_RED)
HA_PYTHON ?= $(or $(shell make/find-python.sh 3.14),$(VENV)/python3.14/bin/python)
# What its MQTT and mobile app integrations import, at the versions that it pins.
HA_NEEDS := aiohasupervisor av gazetteer-matcher ha-ffmpeg hassil home-assistant-intents mutagen \
	numpy paho-mqtt Pillow pymicro-vad PyNaCl pyspeex-noise PyTurboJPEG

.PHONY: test-home-assistant test-node-red

test-home-assistant: $(VENV)/.test mosquitto $(HA)/.installed
	HOME_ASSISTANT_PYTHON=$(abspath $(HA))/bin/python $(BIN)/pytest -m slow tests/integrations/homeassistant/test_real_*.py

test-node-red: $(VENV)/.test mosquitto $(NR)/.installed
	NODE_RED=$(abspath $(NR))/node_modules/.bin/node-red $(BIN)/pytest -m slow tests/project/test_examples.py

$(VENV)/python3.14/bin/python: | $(VENV)/.created
	micromamba create --quiet --yes --prefix $(abspath $(VENV))/python3.14 --channel conda-forge python=3.14

$(HA)/.installed: | $(HA_PYTHON)
	@ldconfig -p | grep -q libturbojpeg || { $(APT) update && $(APT) install -y '?name(^libturbojpeg0?$$) ?not(?virtual)'; }
	$(HA_PYTHON) -m venv $(HA)
	$(HA)/bin/pip install --quiet homeassistant==$(HOME_ASSISTANT)
	$(HA)/bin/pip install --quiet $(HA_NEEDS) \
		--constraint $(HA)/lib/python3*/site-packages/homeassistant/package_constraints.txt
	@touch $@

$(NR)/.installed: | $(VENV)/.created
	npm install --silent --no-audit --no-fund --prefix $(NR) node-red@$(NODE_RED)
	@touch $@
