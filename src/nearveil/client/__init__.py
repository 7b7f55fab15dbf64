"""`Client` and `AsyncClient`, which encode queries and carry a search's messages over HTTP."""
