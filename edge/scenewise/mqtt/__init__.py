"""The MQTT client, the event message format and the publisher."""
