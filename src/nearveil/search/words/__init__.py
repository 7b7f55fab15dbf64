"""Exact words beside the vectors of a text index: BM25 postings that a client reads privately."""
