"""A set of devices: where it comes from, how to choose from it, and how to lease."""
