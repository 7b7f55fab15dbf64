"""Telling that an account was taken over. Nothing here reads a file: a gallery keeps the state."""
