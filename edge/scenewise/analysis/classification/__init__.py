"""Classification: each track's class, and whether it starts an event."""
