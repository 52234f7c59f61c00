"""The running service: the frame loop, its commands and its worker threads."""

from typing import Any

CommandResult = dict[str, Any]
