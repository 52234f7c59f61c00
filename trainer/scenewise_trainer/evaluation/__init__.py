"""Scoring a model against ground truth, and reporting its errors."""
