"""Learning: boosting, co-training, and the state that they produce."""
