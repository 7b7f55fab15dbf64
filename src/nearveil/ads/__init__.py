"""Interests on the device, and the rules that choose ads."""
