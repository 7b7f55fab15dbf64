"""Windows: the runs of items that the `hilbert` and `lsh` routes retrieve and rank."""
