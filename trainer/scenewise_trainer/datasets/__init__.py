"""Readers for labelled images and videos in common formats."""
