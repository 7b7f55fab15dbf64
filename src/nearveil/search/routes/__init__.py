"""The client's half of each route: what its manifest holds, and how it finds the best slots."""
