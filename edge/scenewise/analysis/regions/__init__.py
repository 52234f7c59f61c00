"""Region states: which of the owner's named states, such as `open`, a region is in."""
