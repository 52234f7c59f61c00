"""Provisions and manages many cameras. It does not need the `trainer` extra."""
