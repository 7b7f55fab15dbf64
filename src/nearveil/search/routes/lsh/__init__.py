"""The route that reads one bucket of each table of hyperplane hashes."""
