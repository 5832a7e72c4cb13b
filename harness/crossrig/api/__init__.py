"""Public classes that run a whole check, and so stand above its layers."""
