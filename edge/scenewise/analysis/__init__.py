"""The pipeline and its stages: motion, detection, tracking, classification and events."""
