"""The broker as an HTTP server."""
