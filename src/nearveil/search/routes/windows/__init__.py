"""The windows of items in which the `hilbert` and `lsh` routes end."""
