"""Private similarity search on one server."""
