"""The exact solver in two space dimensions, by finite elements."""
