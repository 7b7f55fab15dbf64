"""Creating and updating an index."""
