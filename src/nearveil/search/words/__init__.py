"""Exact-word search for text indexes, from BM25 postings that a client reads privately."""
