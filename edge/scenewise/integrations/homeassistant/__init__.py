"""Home Assistant integration over MQTT: discovery, alerts with images, counts and commands."""
