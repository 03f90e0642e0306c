"""Draws, turned into diagnostics, a status and metrics."""
