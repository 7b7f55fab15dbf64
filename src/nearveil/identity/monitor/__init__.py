"""The logic that detects takeovers. It reads no file: a gallery stores its state."""
