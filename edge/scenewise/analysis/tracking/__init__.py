"""Tracking: one identity for each object, through meetings, stops and occlusion."""
