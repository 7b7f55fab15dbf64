"""The tests of the browser slot. This is a package so that they can share one browser."""
