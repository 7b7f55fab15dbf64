"""Sample data, and the tours that `nearveil demo` gives of it."""
