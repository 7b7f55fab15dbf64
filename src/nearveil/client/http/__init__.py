"""A client's HTTP: the logic is free of I/O, and two transports drive it."""
