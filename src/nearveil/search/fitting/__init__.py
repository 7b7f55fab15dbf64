"""The inputs that every route is built from, and the code that measures recall."""
