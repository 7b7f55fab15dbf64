"""The HTTP server, with its limits and tokens, and the broker as an application on it."""
