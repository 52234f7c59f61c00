"""Motion: which parts of a frame differ from the background."""
