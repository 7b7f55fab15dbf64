"""The ledger, which decrypts reports, bills ads within their budgets, and paces campaigns."""
