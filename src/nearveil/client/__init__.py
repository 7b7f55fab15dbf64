"""The clients that users hold. They encode queries, and take the steps of a search over HTTP."""
