"""Clips, excerpts and images of events."""
