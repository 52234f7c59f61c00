"""Custom labels: the user's lessons, and the classifier that is fitted to them."""
