"""The route that sorts items along Hilbert curves, and locates a query with a secret model."""
