"""Counting ads: sealed reports, the publisher's relay and the broker's ledger."""
