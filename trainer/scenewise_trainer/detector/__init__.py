"""Training the detector, the small network that finds objects in a window."""
