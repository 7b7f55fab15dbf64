"""The routes. In each folder, `find` is the client's half and `layout` is the builder's."""
