"""Events: their lifecycle, zone entries, line crossings and parking counts."""
