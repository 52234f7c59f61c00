"""Headless device setup: settings, host name and secrets."""
