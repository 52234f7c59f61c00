"""Persistent state: the event database, media files and the state directory."""
