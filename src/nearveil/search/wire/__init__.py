"""What the client and the broker both know: the messages, and the parts of a manifest."""
