.PHONY: service-tools ntfy test-faults test-picamera
NEEDS += service-tools ntfy

# An RTSP server, GStreamer for the Jetson path, and systemd-analyze.
SERVICE_TOOLS := python3-gi glib-networking gir1.2-gst-rtsp-server-1.0 gstreamer1.0-plugins-good gstreamer1.0-tools systemd

service-tools:
	@dpkg -s $(SERVICE_TOOLS) >/dev/null 2>&1 || \
		{ $(APT) update && $(APT) install -y --no-install-recommends $(SERVICE_TOOLS); }

# The notification server, from conda-forge or Debian. Without it, its tests are skipped.
NTFY_PREFIX := $(abspath $(VENV))/ntfy
export PATH := $(PATH):$(NTFY_PREFIX)/bin

ntfy: | $(VENV)/.created
	@command -v ntfy >/dev/null || \
		{ command -v micromamba >/dev/null && \
			micromamba create --quiet --yes --prefix $(NTFY_PREFIX) --channel conda-forge ntfy; } || \
		{ apt-cache show ntfy >/dev/null 2>&1 && $(APT) install -y --no-install-recommends ntfy; } || \
		echo "ntfy could not be installed, so the notification tests that need it are skipped" >&2

# 200 kills and broker outages, and the field faults at their full length.
test-faults: $(VENV)/.test mosquitto service-tools
	$(BIN)/pytest -m slow -s tests/service/test_fault_run.py tests/sources/test_streams.py

# The real picamera2 on libcamera's virtual camera, in a Debian 13 root. It needs root.
test-picamera: $(VENV)/.test
	@command -v mmdebstrap >/dev/null || { $(APT) update && $(APT) install -y mmdebstrap; }
	$(BIN)/pytest -m slow tests/sources/test_picamera.py
