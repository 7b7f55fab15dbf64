"""The broker's ledger. It opens reports, bills ads within their budgets, and paces campaigns."""
