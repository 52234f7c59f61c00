"""Synthetic images and clips that simulate a low-quality outdoor camera."""
