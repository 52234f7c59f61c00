"""The scene detector: a detector that each camera trains for itself, from motion features."""
