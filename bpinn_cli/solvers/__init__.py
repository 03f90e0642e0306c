"""Unknowns into fields and predictions. A solver knows its own error, and how to refine."""
