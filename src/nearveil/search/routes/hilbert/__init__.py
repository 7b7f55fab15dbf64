"""The route that walks a secret model of Hilbert curves."""
