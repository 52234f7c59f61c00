"""The starter model. README.md is its card."""
