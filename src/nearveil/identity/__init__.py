"""Identify and authenticate people from their browsing."""
