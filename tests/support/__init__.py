"""Shared support for tests and benchmarks: real servers, synthetic video and stored fixtures."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
STORED_FIXTURES = Path(__file__).with_name("stored")  # files written by earlier releases
