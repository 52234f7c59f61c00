"""Parcels: objects that a visitor leaves in a zone, found by comparing before and after."""
