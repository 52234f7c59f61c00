"""Training the starter ensembles from examples that the real pipeline harvests from video."""
