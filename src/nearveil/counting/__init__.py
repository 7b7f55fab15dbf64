"""Counting ads: encrypted reports, the publisher's relay and the broker's ledger."""
