"""What every route is built from: the items, their source, the goal, and the measure of recall."""
