NEEDS += chromium firefox curl

.PHONY: chromium firefox curl

chromium:
	@which chromium chromium-browser google-chrome | grep -q . || { $(APT) update && $(APT) install -y chromium; }

firefox:
	@which firefox-esr firefox | grep -q . || { $(APT) update && $(APT) install -y firefox-esr; }

curl:
	@command -v curl >/dev/null || { $(APT) update && $(APT) install -y curl; }
