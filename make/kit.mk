# The bundle and the image, their checks under emulation (Debian, as root), and the devices' libraries.
BUNDLE ?= dist/scenewise-arm64
IMAGE ?= dist/scenewise.img
ARM64 ?= build/arm64
KIT := build/kit
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
EMULATED = env ARM64=$(ARM64) BUNDLE=$(BUNDLE) PREVIOUS_BUNDLE=$(PREVIOUS_BUNDLE) \
	PATH="$(abspath $(KIT))/bin:$$PATH" $(BIN)/pytest -m slow -s -x --basetemp=$(ARM64)/runs
NEEDS += shellcheck

# The commit of release 0.4.0, from which test-upgrade starts.
PREVIOUS_RELEASE := ad9ac8b
PREVIOUS_BUNDLE := $(ARM64)/bundle-$(PREVIOUS_RELEASE)

.PHONY: update-constraints bundle image test-installer test-upgrade test-image test-oldest-python
.PHONY: shellcheck image-tools emulation-tools

update-constraints: $(KIT)/.created
	UV=$(abspath $(KIT))/bin/uv constraints/update.sh

bundle: $(KIT)/.created
	PYTHON=$(abspath $(KIT))/bin/python systemd/bundle.sh $(BUNDLE)

image: image-tools
	@test -n "$(STOCK)" || { echo 'Name the image to start from: make image STOCK=FILE.img.xz'; exit 2; }
	$(MAKE) bundle
	$(SUDO) systemd/image.sh "$(STOCK)" $(BUNDLE) "$(IMAGE)"

test-installer: $(VENV)/.test mosquitto bundle $(PREVIOUS_BUNDLE).tar \
		$(addprefix $(ARM64)/,kernel bookworm trixie python3.10)
	$(KIT)/bin/python $(PIP_BUILD) --group kit
	$(EMULATED) tests/emulated/test_installer.py

test-upgrade: export PYTHONS := 3.11
test-upgrade: $(VENV)/.test mosquitto bundle $(PREVIOUS_BUNDLE).tar $(addprefix $(ARM64)/,kernel bookworm)
	$(EMULATED) tests/emulated/test_installer.py -k previous_release

# Built by that release's own script, for Bookworm's Python.
$(PREVIOUS_BUNDLE).tar: | $(KIT)/.created
	mkdir -p $(PREVIOUS_BUNDLE)-source
	git archive $(PREVIOUS_RELEASE) | tar -x -C $(PREVIOUS_BUNDLE)-source
	PYTHONS=3.11 PYTHON=$(abspath $(KIT))/bin/python $(PREVIOUS_BUNDLE)-source/systemd/bundle.sh $(PREVIOUS_BUNDLE)

test-image: $(VENV)/.test mosquitto bundle $(addprefix $(ARM64)/,kernel trixie)
	$(EMULATED) tests/emulated/test_image.py

# The demo and the stream tests on Python 3.10, with the libraries that JetPack 6 gets.
OLDEST_VENV := build/python3.10
test-oldest-python: $(OLDEST_VENV)/.installed mosquitto service-tools
	$(OLDEST_VENV)/bin/pytest tests/project/test_project.py::test_the_demo_prints_alerts_and_leaves_a_video \
		tests/sources/test_ip_cameras.py tests/sources/test_decoder.py

$(OLDEST_VENV)/.installed: export PYTHONWARNINGS := ignore:Editable installation
$(OLDEST_VENV)/.installed: pyproject.toml $(CONSTRAINTS) constraints/device-3.10.txt
	$(call create_venv,$(OLDEST_VENV),$(call find_python,3.10))
	$(OLDEST_VENV)/bin/python $(PIP_BUILD) --group demo pytest hypothesis jsonschema
	$(OLDEST_VENV)/bin/python -m pip install --quiet --disable-pip-version-check --editable . \
		--constraint constraints/device-3.10.txt --build-constraint constraints/device-3.10.txt
	@touch $@

shellcheck:
	@command -v shellcheck >/dev/null || { $(APT) update && $(APT) install -y shellcheck; }

IMAGE_TOOLS := mtools fdisk e2fsprogs xz-utils $(if $(filter aarch64,$(shell uname -m)),,qemu-user-static)
EMULATION_TOOLS := mmdebstrap qemu-system-arm dosfstools socat cpio kmod dpkg-dev openssh-client ffmpeg
image-tools: TOOLS = $(IMAGE_TOOLS)
emulation-tools: TOOLS = $(EMULATION_TOOLS)
emulation-tools: image-tools
image-tools emulation-tools:
	@dpkg -s $(TOOLS) >/dev/null 2>&1 || { $(APT) update && $(APT) install -y --no-install-recommends $(TOOLS); }

$(KIT)/.created: $(CONSTRAINTS)
	$(call create_venv,$(KIT),$(PYTHON))
	$(KIT)/bin/python $(PIP_INSTALL) uv
	@touch $@

$(ARM64)/kernel: | emulation-tools
	tests/emulated/kernel.sh $@

$(ARM64)/bookworm $(ARM64)/trixie: | emulation-tools
	mkdir -p $(ARM64)
	QEMU_CPU=cortex-a53 tests/emulated/bootstrap.sh $(@F) $@

$(ARM64)/python3.10:
	micromamba create --quiet --yes --no-pyc --prefix $(abspath $@) --platform linux-aarch64 -c conda-forge python=3.10
