"""Optional interfaces to the service: web, Home Assistant and fleet management."""
