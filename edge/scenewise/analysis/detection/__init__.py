"""Detection: which regions of a frame to search, and the detectors that search them."""
