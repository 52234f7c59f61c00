"""Shared primitives: geometry, frames, packets, object classes and atomic files."""
